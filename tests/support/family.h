/* The formats as docs/formats.md describes them, written out again without the library's tables. */
#ifndef TESTS_FAMILY_H
#define TESTS_FAMILY_H

#include "support/harness.h"
#include "support/random.h"

/* Every format with every rule that fits it. */
size_t family_way_count(void);
way family_way(size_t index);

/* Half the time one of `ways`. */
way random_way(rng *r);

/* How many rows must be quantized together. */
size_t band_of(way how);

/* Not for lookup tables. */
typedef struct grid {
    const char *name;
    float max;
    float unit; /* that matmuls count in; 0 if they decode instead */
} grid;

/* The grid that a block is on, which its scale may choose. */
grid grid_of(fp4_format format, uint32_t scale);
float step_of(fp4_format format, uint32_t scale); /* 6/7 for IF4's integers */
float element_value(grid g, uint32_t code);
float scale_value(fp4_format format, uint32_t scale);
uint32_t largest_scale(fp4_format format); /* without the flag */
bool has_flag(fp4_format format);
bool has_tables(fp4_format format);

/* Of a tensor whose strides are filled in. */
uint32_t code_at(const fp4_tensor *w, size_t row, size_t col);
uint32_t scale_at(const fp4_tensor *w, size_t row, size_t col);
float value_at(const fp4_tensor *w, size_t row, size_t col, float tensor_scale);

/* FNV-1a. Floats count as little-endian bytes. */
#define NO_BYTES UINT64_C(0xCBF29CE484222325)
uint64_t hash_bytes(uint64_t hash, const uint8_t *bytes, size_t count);
uint64_t hash_floats(uint64_t hash, const float *values, size_t count);

#endif
