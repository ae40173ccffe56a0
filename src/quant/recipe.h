/* From the caller's options to the constants that quantizing kernels take. */
#ifndef FP4_QUANT_RECIPE_H
#define FP4_QUANT_RECIPE_H

#include "quant/source.h"

/* Checks the options that a recipe is made from, but for the values of `importance`. */
fp4_status fp4_check_recipe_options(const fp4_format_row *format,
                                    const fp4_quantize_options *options);

/* Whether the options leave the format's tensor scale to be measured. */
bool fp4_recipe_needs_amax(const fp4_format_row *format, const fp4_quantize_options *options);

/* The options have been checked. Here a tensor_amax of 0 means a tensor of zeros. */
fp4_recipe fp4_make_recipe(const fp4_format_row *format, const fp4_quantize_options *options);

/* Completes checked options, so that a recipe made from them suits the whole source. */
fp4_status fp4_resolve_tensor_scale(fp4_quantize_options *options, const fp4_format_row *format,
                                    const fp4_source *src);

/* For a row with a tensor scale of its own, which is measured if the options leave it open. */
fp4_recipe fp4_make_row_recipe(const fp4_format_row *format, const fp4_quantize_options *options,
                               const fp4_source *src, size_t row);

fp4_window fp4_search_window(const fp4_format_row *format, fp4_grid grid, bool is_weighted);

#endif
