#include "matmul/convert.h"

#include "base/bytes.h"
#include "base/try.h"
#include "quant/bands.h"
#include "quant/recipe.h"

#define CHUNK_STEPS (FP4_CHUNK_VALUES / FP4_STEP)

typedef struct conversion {
    const fp4_packed_activations *dst;
    fp4_source x;
    size_t outputs_per_input;
    fp4_activation_kind kind;
    const fp4_format_row *format; /* for FP4_ACT_QUANTIZED */
    fp4_quantize_options quantizing;
} conversion;

/* Up to FP4_CHUNK_VALUES of one row. */
typedef struct chunk {
    fp4_run run;
    size_t steps;
    void *dst; /* the row's place in the first of these steps */
    size_t batch_rows;
} chunk;

static fp4_quantize_options quantizing_of(const fp4_matmul_options *options)
{
    return (fp4_quantize_options){.scale_rule = options->activation_rule,
                                  .tensor_scale = options->activation_scale,
                                  .stride = options->x_stride,
                                  .backend = options->backend,
                                  .rotation = options->rotation};
}

fp4_status fp4_check_conversion(size_t *integer_block, const fp4_matmul_options *options)
{
    if ((unsigned)options->activations > FP4_ACT_QUANTIZED)
        return FP4_ERROR_UNKNOWN_ACTIVATIONS;
    if (options->activations != FP4_ACT_QUANTIZED) {
        *integer_block = options->activations == FP4_ACT_INT8 ? FP4_STEP : 0;
        return options->activation_format || options->activation_rule ||
                       fp4_magnitude_bits(options->activation_scale)
                   ? FP4_ERROR_UNUSED_ACTIVATION_OPTIONS
                   : FP4_OK;
    }

    const fp4_format_row *format = fp4_format_find(options->activation_format);
    const fp4_quantize_options quantizing = quantizing_of(options);
    if (!format)
        return FP4_ERROR_UNKNOWN_FORMAT;
    if (fp4_band_rows(format, options->activation_rule) > 1)
        return FP4_ERROR_SPLIT_TILE;
    *integer_block = fp4_fits_integers(format) ? format->info.block_size : 0;
    return fp4_check_recipe_options(format, &quantizing);
}

static void pad(float *values, chunk c)
{
    memset(values + c.run.count, 0, (c.steps * FP4_STEP - c.run.count) * sizeof *values);
}

static void put_floats(float *values, chunk c)
{
    pad(values, c);
    for (size_t step = 0; step < c.steps; step++)
        memcpy((float *)c.dst + step * c.batch_rows * FP4_STEP, values + step * FP4_STEP,
               FP4_STEP * sizeof(float));
}

static void to_floats(chunk c, const conversion *job)
{
    float values[FP4_CHUNK_VALUES];

    fp4_source_read(values, &job->x, c.run);
    put_floats(values, c);
}

static void to_int8(chunk c, const conversion *job)
{
    float values[FP4_CHUNK_VALUES];
    int8_t integers[FP4_CHUNK_VALUES];
    float scales[2 * CHUNK_STEPS];

    fp4_source_read(values, &job->x, c.run);
    pad(values, c);
    job->x.kernels->to_int8(integers, scales, values, c.steps);
    job->x.kernels->arrange(c.dst, c.batch_rows, integers, scales, c.steps);
}

FP4_INLINE void look_up_half(int8_t *dst, const uint8_t *codes, const int8_t grid[16], size_t bits)
{
    FP4_UNROLL
    for (size_t first = 0; first < FP4_HALF_STEP; first += 8, codes += bits) {
        const uint32_t word = fp4_load_le32(codes);

        FP4_UNROLL
        for (size_t i = 0; i < 8; i++)
            dst[first + i] = grid[word >> i * bits & ((1U << bits) - 1)];
    }
}

static void put_integers(fp4_blocks blocks, chunk c, const conversion *job, float tensor_scale)
{
    const fp4_format_row *format = job->format;
    const size_t bits = format->info.element_bits;
    int8_t integers[FP4_CHUNK_VALUES];
    float scales[2 * CHUNK_STEPS];

    for (size_t half = 0; half < 2 * c.steps; half++) {
        const size_t block = format->info.block_size == FP4_STEP ? half / 2 : half;
        const uint32_t scale = fp4_load_scale(format, blocks.scales, block);
        const int8_t *grid = fp4_grid_integers[fp4_block_grid(format, scale)];
        const uint8_t *codes = blocks.codes + half * FP4_HALF_STEP / 8 * bits;

        scales[half] = fp4_integer_scale(format, scale) * tensor_scale;
        if (bits == 4)
            look_up_half(integers + half * FP4_HALF_STEP, codes, grid, 4);
        else
            look_up_half(integers + half * FP4_HALF_STEP, codes, grid, 3);
    }
    job->x.kernels->arrange(c.dst, c.batch_rows, integers, scales, c.steps);
}

static void to_format(chunk c, const conversion *job, const fp4_recipe *recipe)
{
    uint8_t codes[FP4_CHUNK_VALUES] = {0};
    uint8_t scales[FP4_CHUNK_VALUES / 2] = {0};
    const fp4_blocks blocks = {codes, scales};
    float values[FP4_CHUNK_VALUES];

    fp4_quantize_band(&(fp4_band){&job->x, c.run, .rows = 1, .dst = blocks}, recipe);
    if (job->dst->integer_block) {
        put_integers(blocks, c, job, recipe->tensor_scale);
        return;
    }
    job->x.kernels->dequantize((uint8_t *)values, FP4_F32, blocks, c.run.count,
                               &(fp4_decoding){job->format, recipe->tensor_scale, false, 0});
    put_floats(values, c);
}

static uint32_t convert_run(const void *context, fp4_run slot)
{
    const conversion *job = context;
    const fp4_packed_activations *all = job->dst;
    const fp4_slot_group *group = &all->groups[all->slot_groups[slot.row]];
    const fp4_run run = {all->slot_outputs[slot.row] / job->outputs_per_input, slot.col,
                         slot.count};
    const uint32_t amax = fp4_source_amax(&job->x, run);
    fp4_recipe recipe;

    if (amax >= FP4_F32_INF)
        return amax;
    if (job->kind == FP4_ACT_QUANTIZED)
        recipe = fp4_make_row_recipe(job->format, &job->quantizing, &job->x, run.row);
    for (chunk c = {.batch_rows = group->rows}; fp4_next_chunk(&c.run, run, FP4_CHUNK_VALUES);) {
        c.steps = fp4_divide_up(c.run.count, FP4_STEP);
        c.dst = fp4_activations_step(all, group, c.run.col / FP4_STEP) +
                (slot.row - group->first_slot) * all->step_bytes;
        if (job->kind == FP4_ACT_QUANTIZED)
            to_format(c, job, &recipe);
        else if (job->kind == FP4_ACT_INT8)
            to_int8(c, job);
        else
            to_floats(c, job);
    }
    return amax;
}

fp4_status fp4_convert(const fp4_packed_activations *activations, const void *x,
                       size_t outputs_per_input, const fp4_matmul_options *options)
{
    conversion job;
    const fp4_run_loop loop = {
        activations->slot_count, activations->cols, false, convert_run, &job, 1};

    job.dst = activations;
    job.outputs_per_input = outputs_per_input;
    job.kind = options->activations;
    job.format = fp4_format_find(options->activation_format);
    job.quantizing = quantizing_of(options);
    FP4_TRY(fp4_source_init(&job.x, x, options->dtype, activations->rows / outputs_per_input,
                            activations->cols, &job.quantizing));
    return fp4_finite_or_error(fp4_for_each_run(loop, options->parallel_for));
}
