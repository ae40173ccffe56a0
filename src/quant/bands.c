#include "quant/bands.h"

size_t fp4_band_rows(const fp4_format_row *format, fp4_scale_rule rule)
{
    return rule == FP4_SCALE_TILED ? format->info.block_size : format->info.block_rows;
}

/* The columns whose maxima are gathered at a time. Long runs are what the CPU prefetches best. */
#define BAND_COLS ((size_t)4096)

/*
 * What is rotated at a time: as much as the quantizing kernels take through each of their stages.
 */
#define ROTATED_VALUES ((size_t)2048)

/* How many bytes ahead kernels prefetch along a row: enough to cover the latency of memory. */
#define LOOKAHEAD ((size_t)12288)

/* The largest magnitude of each 2-D block. */
static void find_maxima(uint32_t *maxima, const fp4_band *band, fp4_run chunk, size_t block_size,
                        float *room)
{
    const fp4_source *src = band->src;

    memset(maxima, 0, fp4_divide_up(chunk.count, block_size) * sizeof *maxima);
    for (size_t row = 0; row < band->rows; row++, chunk.row++) {
        const fp4_values values = fp4_source_values(src, chunk, room);

        src->kernels->block_amax(maxima, values.data, values.dtype, chunk.count, block_size);
    }
}

/* `row` counts within the band. It fills in the parts of the recipe that belong to one run. */
static uint32_t quantize_chunk(const fp4_band *band, size_t row, fp4_run chunk, fp4_recipe *recipe,
                               float *room)
{
    const fp4_source *src = band->src;
    const fp4_format_row *format = recipe->format;
    const fp4_blocks start = {band->dst.codes + row * band->codes_stride,
                              band->dst.scales + row * band->scales_stride};
    const fp4_blocks dst =
        fp4_blocks_after(start, (chunk.col - band->run.col) / format->info.block_size, format);
    const uint64_t keys = fp4_scramble(recipe->seed, band->row_number + row);

    chunk.row += row;
    recipe->noise_keys[0] = (uint32_t)(keys + chunk.col);
    recipe->noise_keys[1] = (uint32_t)(keys >> 32);

    /* While a kernel works on values that are in cache, it fetches those to be read next. */
    const fp4_values values = fp4_source_values(src, chunk, room);
    const uintptr_t unrotated = (uintptr_t)fp4_source_at(src, chunk.row, chunk.col);
    recipe->lookahead = unrotated - (uintptr_t)values.data +
                        (band->rows > 1 ? band->rows * src->layout.stride : LOOKAHEAD);
    return src->kernels->quantize(dst, values.data, values.dtype, chunk.count, recipe);
}

uint32_t fp4_quantize_band(const fp4_band *band, const fp4_recipe *recipe)
{
    const size_t limit = band->src->hadamard.points ? ROTATED_VALUES
                         : band->rows > 1           ? BAND_COLS
                                                    : band->run.count;
    _Alignas(FP4_CACHE_LINE) float room[ROTATED_VALUES];
    uint32_t maxima[BAND_COLS / FP4_MIN_BLOCK_SIZE];
    fp4_recipe own = *recipe;
    uint32_t amax = 0;

    if (recipe->method == FP4_METHOD_TABLE)
        return fp4_quantize_to_tables(band, recipe);
    for (fp4_run chunk = {0}; fp4_next_chunk(&chunk, band->run, limit);) {
        if (band->rows > 1) {
            find_maxima(maxima, band, chunk, recipe->format->info.block_size, room);
            own.maxima = maxima;
        }
        if (recipe->importance)
            own.importance = recipe->importance + chunk.col;
        for (size_t row = 0; row < band->rows; row++)
            amax = fp4_max_u32(amax, quantize_chunk(band, row, chunk, &own, room));
    }
    return amax;
}
