#include "attention/inputs.h"

#include "base/try.h"
#include "quant/source.h"

#define INPUT_LIMIT 0x1p40F

typedef struct axis {
    size_t count;
    size_t stride;
} axis;

/* Checks that runs along `inner` fit between the steps along `outer`. */
static fp4_status check_axes(const void *data, axis outer, axis inner, size_t head_bytes)
{
    FP4_TRY(fp4_check_rows(&inner.stride, data, inner.count, head_bytes));

    const size_t run_bytes = (inner.count - 1) * inner.stride + head_bytes;
    return fp4_check_rows(&outer.stride, data, outer.count,
                          outer.count > 1 ? run_bytes : head_bytes);
}

fp4_status fp4_resolve_heads(fp4_heads *array)
{
    fp4_head_layout *layout = &array->layout;
    size_t head_bytes;

    if ((unsigned)layout->dtype >= FP4_DTYPE_COUNT)
        return FP4_ERROR_UNKNOWN_DTYPE;
    if (array->tokens == 0 || array->channels == 0)
        return FP4_OK;
    FP4_TRY(fp4_multiply_sizes(&head_bytes, array->channels, fp4_dtype_size(layout->dtype)));
    if (layout->head_stride == 0)
        layout->head_stride = head_bytes;
    if (layout->token_stride == 0)
        FP4_TRY(fp4_multiply_sizes(&layout->token_stride, array->heads, layout->head_stride));

    const axis tokens = {array->tokens, layout->token_stride};
    const axis heads = {array->heads, layout->head_stride};
    return tokens.stride >= heads.stride ? check_axes(array->data, tokens, heads, head_bytes)
                                         : check_axes(array->data, heads, tokens, head_bytes);
}

void fp4_read_head(float *dst, size_t size, const fp4_heads *array, size_t token, size_t head,
                   const fp4_kernels *kernels)
{
    kernels->widen(dst, array->data + fp4_head_offset(array, token, head), array->layout.dtype,
                   array->channels);
    for (size_t c = array->channels; c < size; c++)
        dst[c] = 0;
}

typedef struct scan {
    fp4_heads array;
    const fp4_kernels *kernels;
} scan;

/* A run's row counts heads. */
static const uint8_t *start_of(const fp4_heads *array, fp4_run run)
{
    return array->data + fp4_head_offset(array, run.row / array->heads, run.row % array->heads) +
           run.col * fp4_dtype_size(array->layout.dtype);
}

static uint32_t largest_magnitude(const void *context, fp4_run run)
{
    const scan *all = context;

    return all->kernels->amax(start_of(&all->array, run), all->array.layout.dtype, run.count);
}

/* As bits. Negative values count as 0, unless they are NaN. */
static uint32_t largest_value(const void *context, fp4_run run)
{
    const scan *all = context;
    float values[FP4_CHUNK_VALUES];
    uint32_t largest = 0;

    for (fp4_run chunk = {0}; fp4_next_chunk(&chunk, run, FP4_CHUNK_VALUES);) {
        all->kernels->widen(values, start_of(&all->array, chunk), all->array.layout.dtype,
                            chunk.count);
        for (size_t i = 0; i < chunk.count; i++) {
            const uint32_t bits = fp4_to_bits(values[i]);

            largest = fp4_max_u32(largest, bits - FP4_F32_SIGN <= FP4_F32_INF ? 0 : bits);
        }
    }
    return largest;
}

static fp4_status check_values(scan all, uint32_t (*measure)(const void *, fp4_run),
                               fp4_parallel_for parallel_for)
{
    fp4_heads *array = &all.array;

    if (array->layout.head_stride == array->channels * fp4_dtype_size(array->layout.dtype)) {
        array->channels *= array->heads;
        array->heads = 1;
    }

    const fp4_run_loop loop = {.rows = array->tokens * array->heads,
                               .cols = array->channels,
                               .visit = measure,
                               .context = &all,
                               .band_rows = 1};
    const uint32_t largest = fp4_for_each_run(loop, parallel_for);

    FP4_TRY(fp4_finite_or_error(largest));
    return largest < fp4_to_bits(INPUT_LIMIT) ? FP4_OK : FP4_ERROR_TOO_LARGE;
}

fp4_status fp4_check_inputs(const fp4_heads *array, const fp4_kernels *kernels,
                            fp4_parallel_for parallel_for)
{
    return check_values((scan){*array, kernels}, largest_magnitude, parallel_for);
}

fp4_status fp4_check_biases(const fp4_heads *array, const fp4_kernels *kernels,
                            fp4_parallel_for parallel_for)
{
    return check_values((scan){*array, kernels}, largest_value, parallel_for);
}
