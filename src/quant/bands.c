#include "quant/bands.h"

size_t fp4_band_rows(const fp4_format_row *format, fp4_scale_rule rule)
{
    return rule == FP4_SCALE_TILED ? format->info.block_size : format->info.block_rows;
}

/* The columns whose maxima are gathered at a time. Long runs are what the CPU prefetches best. */
#define BAND_COLS ((size_t)4096)

/* The largest magnitude of each tile. */
static void find_maxima(uint32_t *maxima, const fp4_band *band, fp4_run chunk, size_t block_size)
{
    const fp4_source *src = band->src;
    _Alignas(FP4_CACHE_LINE) float rotated[FP4_CHUNK_VALUES];

    memset(maxima, 0, fp4_divide_up(chunk.count, block_size) * sizeof *maxima);
    for (size_t row = 0; row < band->rows; row++, chunk.row++) {
        const fp4_values values = fp4_source_values(src, chunk, rotated);

        src->kernels->block_amax(maxima, values.data, values.dtype, chunk.count, block_size);
    }
}

/* `row` counts within the band. */
static uint32_t quantize_chunk(const fp4_band *band, size_t row, fp4_run chunk, fp4_recipe recipe)
{
    const fp4_source *src = band->src;
    const fp4_format_row *format = recipe.format;
    const fp4_blocks start = {band->dst.codes + row * band->codes_stride,
                              band->dst.scales + row * band->scales_stride};
    const fp4_blocks dst =
        fp4_blocks_after(start, (chunk.col - band->run.col) / format->info.block_size, format);
    const uint64_t keys = fp4_scramble(recipe.seed, band->row_number + row);
    _Alignas(FP4_CACHE_LINE) float rotated[FP4_CHUNK_VALUES];

    chunk.row += row;
    recipe.noise_keys[0] = (uint32_t)(keys + chunk.col);
    recipe.noise_keys[1] = (uint32_t)(keys >> 32);
    if (recipe.importance)
        recipe.importance += chunk.col;

    const fp4_values values = fp4_source_values(src, chunk, rotated);
    return src->kernels->quantize(dst, values.data, values.dtype, chunk.count, &recipe);
}

uint32_t fp4_quantize_band(const fp4_band *band, const fp4_recipe *recipe)
{
    const size_t limit = band->src->hadamard.points ? FP4_CHUNK_VALUES
                         : band->rows > 1           ? BAND_COLS
                                                    : band->run.count;
    uint32_t maxima[BAND_COLS / FP4_MIN_BLOCK_SIZE];
    fp4_recipe own = *recipe;
    uint32_t amax = 0;

    if (recipe->method == FP4_METHOD_TABLE)
        return fp4_quantize_to_tables(band, recipe);
    for (fp4_run chunk = {0}; fp4_next_chunk(&chunk, band->run, limit);) {
        if (band->rows > 1) {
            find_maxima(maxima, band, chunk, recipe->format->info.block_size);
            own.maxima = maxima;
            own.band_bytes = band->rows * band->src->layout.stride;
        }
        for (size_t row = 0; row < band->rows; row++)
            amax = fp4_max_u32(amax, quantize_chunk(band, row, chunk, own));
    }
    return amax;
}
