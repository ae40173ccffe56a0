/* From the caller's options to the constants that quantizing kernels take. */
#ifndef FP4_QUANT_RECIPE_H
#define FP4_QUANT_RECIPE_H

#include "kernel/kernels.h"

/* Checks the scale rule, tensor_amax and tensor_scale. */
fp4_status fp4_check_recipe_options(const fp4_format_row *format,
                                    const fp4_quantize_options *options);

/* Whether the options leave the format's tensor scale to be measured. */
bool fp4_recipe_needs_amax(const fp4_format_row *format, const fp4_quantize_options *options);

/* The options have been checked. Here a tensor_amax of 0 means a tensor of zeros. */
fp4_recipe fp4_make_recipe(const fp4_format_row *format, const fp4_quantize_options *options);

/* For a row with a tensor scale of its own, which is measured if the options leave it open. */
fp4_recipe fp4_make_row_recipe(const fp4_format_row *format, const fp4_quantize_options *options,
                               const fp4_kernels *kernels, const uint8_t *row, fp4_dtype dtype,
                               size_t cols);

#endif
