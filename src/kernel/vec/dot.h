/*
 * What an instruction set must define for products: dot products of each lane's four bytes. Its
 * header first defines vdot, the type of unfinished sums, and these:
 *
 *     DOT_REGISTERS           how many a vdot takes
 *     DOT_HAS_WIDE_SUMS       whether its sums have 32 bits, and so take any bytes and any number
 *     DOT_MULTIPLIED_VALUES   the most products, of 4-bit weights, that dot_add_multiple() takes
 */
#ifndef FP4_KERNEL_VEC_DOT_H
#define FP4_KERNEL_VEC_DOT_H

#include "kernel/vec/primitives.h"

typedef enum dot_form {
    DOT_SIGNED, /* of signed weights */
    DOT_OFFSET, /* of weights plus FP4_WEIGHT_OFFSET */
    /*
     * The same, but a lane keeps two wrapping 16-bit sums, one for each pair of bytes. Each must be
     * in range by the time of dot_total().
     */
    DOT_OFFSET_IN_HALVES
} dot_form;

FP4_INLINE dot_form form_of_dots(void);
FP4_INLINE vdot dot_start(vint sums); /* only ever from 0, under DOT_SIGNED */
FP4_INLINE vdot dot_add(vdot dot, vint weights, vint activations); /* up to a step of them */
/* For weights that are signed whatever the form, unless that is DOT_OFFSET. No byte is -128. */
FP4_INLINE vdot dot_add_signed(vdot dot, vint weights, vint activations);
FP4_INLINE vdot dot_join(vdot a, vdot b);
FP4_INLINE vint dot_total(vdot dot);

/*
 * sum + dot_total(dot) * m, where m is whole and below 2^13. If not, only a zero dot gives `sum`.
 */
FP4_INLINE vint dot_multiplier(vfloat m);
FP4_INLINE vint dot_add_multiple(vint sum, vdot dot, vint multiplier);

/* dot_add() with the same four activations in every lane: the index-th four. */
FP4_INLINE vdot dot_add_four(vdot dot, vint weights, const int8_t activations[16], size_t index);

#ifdef DOT_TAKES_TWO_ROWS
/* Rearranges the weights that go with eight activations, for the next function. */
FP4_INLINE void dot_pair_weights(vint *first_four, vint *second_four);
/* For two rows of activations at once: their totals over `count` values from x[0] and x[1]. */
FP4_INLINE void dot_two_rows(vint totals[2], const vint *weights, size_t weights_stride,
                             const int8_t *const x[2], size_t count);
#endif

#endif
