#include "matmul/convert.h"

#include "base/bytes.h"
#include "base/try.h"
#include "quant/bands.h"
#include "quant/recipe.h"

/* Few, since the same threads are about to multiply. */
#define TASK_VALUES ((size_t)8192)

typedef struct conversion {
    const fp4_packed_activations *dst;
    fp4_source x;
    size_t uses;
    const fp4_format_row *format; /* for FP4_ACT_QUANTIZED; otherwise NULL */
    fp4_quantize_options quantizing;
} conversion;

/* Up to FP4_CHUNK_VALUES of one row, padded to whole spans. */
typedef struct chunk {
    _Alignas(FP4_CACHE_LINE) float floats[FP4_CHUNK_VALUES];
    int8_t integers[FP4_CHUNK_VALUES];
    float scales[FP4_CHUNK_VALUES / FP4_HALF_KR];
    fp4_run run;
    size_t spans;
} chunk;

static void pad(chunk *c)
{
    memset(c->floats + c->run.count, 0, (c->spans * FP4_SPAN - c->run.count) * sizeof(float));
}

/* Returns the largest magnitude, and gives up if that is not finite. */
static uint32_t read_chunk(chunk *c, const conversion *job)
{
    const fp4_source *x = &job->x;
    const fp4_gemm_stages *stages = x->kernels->gemm;
    const size_t block = job->dst->integer_block;
    /* Whole spans of unrotated float32 are converted where they lie. The rest is copied first. */
    const size_t direct =
        block && x->layout.dtype == FP4_F32 && !x->hadamard.points ? c->run.count / FP4_SPAN : 0;
    const size_t done = direct * FP4_SPAN;
    const uint8_t *rest = (const uint8_t *)(c->floats + done);
    const uint32_t amax =
        direct ? stages->to_int8(c->integers, c->scales, fp4_source_at(x, c->run.row, c->run.col),
                                 direct, block)
               : 0;

    if (direct == c->spans)
        return amax;
    fp4_source_read(
        c->floats + done, x,
        (fp4_run){.row = c->run.row, .col = c->run.col + done, .count = c->run.count - done});
    pad(c);
    if (!block)
        return x->kernels->amax(rest, FP4_F32, c->spans * FP4_SPAN);
    return fp4_max_u32(amax,
                       stages->to_int8(c->integers + done, c->scales + direct * FP4_SPAN_HALVES,
                                       rest, c->spans - direct, block));
}

FP4_INLINE void look_up_half(int8_t *dst, const uint8_t *codes, const int8_t grid[16], size_t bits)
{
    FP4_UNROLL
    for (size_t first = 0; first < FP4_HALF_KR; first += 8, codes += bits) {
        const uint32_t word = fp4_load_le32(codes);

        FP4_UNROLL
        for (size_t i = 0; i < 8; i++)
            dst[first + i] = grid[word >> i * bits & ((1U << bits) - 1)];
    }
}

static void take_integers(chunk *c, fp4_blocks blocks, const fp4_format_row *format,
                          float tensor_scale)
{
    const size_t bits = format->info.element_bits;

    for (size_t half = 0; half < c->spans * FP4_SPAN_HALVES; half++) {
        const size_t block = format->info.block_size == FP4_KR ? half / 2 : half;
        const uint32_t scale = fp4_load_scale(format, blocks.scales, block);
        const uint8_t *codes = blocks.codes + half * FP4_HALF_KR / 8 * bits;
        int8_t *integers = c->integers + half * FP4_HALF_KR;

        c->scales[half] = fp4_integer_scale(format, scale) * tensor_scale;
        if (bits == 8)
            memcpy(integers, codes, FP4_HALF_KR);
        else if (bits == 4)
            look_up_half(integers, codes, fp4_grid_integers[fp4_block_grid(format, scale)], 4);
        else
            look_up_half(integers, codes, fp4_grid_integers[fp4_block_grid(format, scale)], 3);
    }
}

static void quantize_chunk(chunk *c, const conversion *job, const fp4_recipe *recipe)
{
    uint8_t codes[FP4_CHUNK_VALUES] = {0};
    uint8_t scales[FP4_CHUNK_VALUES / 2] = {0};
    const fp4_blocks blocks = {codes, scales};

    fp4_quantize_band(&(fp4_band){&job->x, c->run, .rows = 1, .dst = blocks}, recipe);
    if (job->dst->integer_block) {
        take_integers(c, blocks, job->format, recipe->tensor_scale);
        return;
    }
    job->x.kernels->dequantize((uint8_t *)c->floats, FP4_F32, blocks, c->run.count,
                               &(fp4_decoding){job->format, recipe->tensor_scale, false, 0});
    pad(c);
}

static void put_chunk(const chunk *c, const conversion *job, size_t sorted)
{
    const fp4_mc_range *range = &job->dst->ranges[job->dst->range_of_sorted[sorted]];
    const fp4_mc_block mc_block = fp4_activations_block(job->dst, range, c->run.col / FP4_SPAN);
    const size_t row = sorted - range->first_sorted;

    if (mc_block.integer_block) {
        job->x.kernels->gemm->arrange(mc_block, row, c->integers, c->scales, c->spans);
        return;
    }
    for (size_t span = 0; span < c->spans; span++)
        memcpy(fp4_floats_of(fp4_mc_block_after(mc_block, span))[row], c->floats + span * FP4_SPAN,
               sizeof(fp4_float_span));
}

static uint32_t convert_run(const void *context, fp4_run run)
{
    const conversion *job = context;
    const size_t *sorted_rows = job->dst->sorted_of_row + run.row * job->uses;
    size_t first_use = 0;
    uint32_t amax = 0;
    fp4_recipe recipe;
    chunk c;

    /* A token that goes to no expert may hold anything. */
    while (first_use < job->uses && sorted_rows[first_use] == FP4_NOT_ROUTED)
        first_use++;
    if (first_use == job->uses)
        return 0;
    if (job->format) {
        amax = fp4_source_amax(&job->x, run);
        if (amax >= FP4_F32_INF)
            return amax;
        recipe = fp4_make_row_recipe(job->format, &job->quantizing, &job->x, run.row);
    }
    for (c.run = (fp4_run){0}; fp4_next_chunk(&c.run, run, FP4_CHUNK_VALUES);) {
        c.spans = fp4_divide_up(c.run.count, FP4_SPAN);
        if (job->format)
            quantize_chunk(&c, job, &recipe);
        else
            amax = read_chunk(&c, job);
        if (amax >= FP4_F32_INF)
            break;
        for (size_t use = first_use; use < job->uses; use++)
            if (sorted_rows[use] != FP4_NOT_ROUTED)
                put_chunk(&c, job, sorted_rows[use]);
    }
    return amax;
}

fp4_status fp4_convert(const fp4_packed_activations *activations, const void *x, size_t uses,
                       const fp4_matmul_options *options)
{
    conversion job;
    const fp4_run_loop loop = {
        activations->rows / uses, activations->cols, false, convert_run, &job, 1, TASK_VALUES};

    job.dst = activations;
    job.uses = uses;
    job.format = fp4_format_find(options->activation_format);
    job.quantizing = fp4_activation_quantizing(options);
    FP4_TRY(fp4_source_init(&job.x, x, options->dtype, loop.rows, loop.cols, &job.quantizing));
    return fp4_finite_or_error(fp4_for_each_run(loop, options->parallel_for));
}
