/*
 * Which tensor scale the rows of an allocated tensor were written under.
 *
 * An fp4_tensor holds its scale by value, so slices, copies and borrowed weights keep the old one
 * when their rows are written again. The codes cannot show that: values twice as large give the
 * same bytes. So fp4_tensor_alloc() keeps an entry for each row beside the codes, every writer
 * updates it, and every reader compares it. Entries are per row because slices may have scales of
 * their own, and because threads that work on different rows must share nothing.
 */
#ifndef FP4_FORMAT_HISTORY_H
#define FP4_FORMAT_HISTORY_H

#include <fp4/tensor.h>

typedef struct fp4_row_history {
    uint32_t scale_bits; /* 0 if only the caller knows the scale */
    uint32_t imports;    /* tells one unknown scale from the next */
} fp4_row_history;

/* In all of these, the tensor has passed fp4_view_tensor(), and has the rows that are named. */

/* Returns the entries of the tensor's rows, or NULL if there are none. */
fp4_row_history *fp4_find_history(const fp4_tensor *tensor);

/* Sets and records the scale of all rows. The library sets a tensor_scale in no other way. */
void fp4_set_tensor_scale(fp4_tensor *tensor, float scale);

/* Records that some rows were written under the tensor_scale or row_scales that the tensor has. */
void fp4_record_scales(const fp4_tensor *tensor, size_t first_row, size_t row_count);

/* Records that all rows were filled with bytes that came without their tensor scale. */
void fp4_record_import(const fp4_tensor *tensor);

/* Refuses a tensor whose rows got another scale through a different fp4_tensor. */
fp4_status fp4_check_history(const fp4_tensor *tensor, size_t first_row, size_t row_count);

/* Refuses rows whose entries have changed from `earlier`, unless they changed to `scale`. */
fp4_status fp4_check_history_since(const fp4_row_history *now, const fp4_row_history *earlier,
                                   size_t row_count, float scale);

#endif
