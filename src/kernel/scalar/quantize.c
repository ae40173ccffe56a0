/*
 * The definition of the quantizers. Every float operation is rounded once, in the order written;
 * another order gives other bytes at ties. docs/formats.md has the same in prose.
 */
#include "kernel/scalar/scalar.h"

#include "base/size.h"

#include <math.h>

/* A block of input, padded with zeros. */
typedef struct block {
    size_t size;
    float amax;
    float x[FP4_MAX_BLOCK_SIZE];
} block;

/* One way to store it. */
typedef struct candidate {
    uint8_t scale;
    uint8_t codes[FP4_MAX_BLOCK_SIZE];
} candidate;

static uint8_t round_to_grid(fp4_grid grid, float y)
{
    if (grid == FP4_GRID_E2M1)
        return (uint8_t)fp4_minifloat_encode_nearest(&fp4_minifloats[FP4_E2M1], y);

    const float max = fp4_grid_max(grid);
    const float clamped = fabsf(y) > max ? copysignf(max, y) : y;
    return (uint8_t)((unsigned)(int)rintf(clamped) & 0xF);
}

/* For the methods that take an element's sign from y < 0. */
static float without_negative_zero(float y)
{
    return y + 0.0F;
}

static uint8_t encode_scale(const fp4_format_row *format, float scale)
{
    return (uint8_t)fp4_minifloat_encode_nearest(fp4_scale_type(format), scale);
}

static uint8_t power_of_two_scale(float amax, fp4_scale_rule rule, fp4_grid grid)
{
    const uint32_t bits = fp4_to_bits(amax);
    const uint32_t fraction = bits & ~FP4_F32_INF;
    int code = (int)(bits >> FP4_F32_MANTISSA_BITS) - (int)fp4_grid_exponent(grid);

    if (bits >= FP4_MX_FLOOR_FROM)
        rule = FP4_SCALE_STANDARD;
    if (rule == FP4_SCALE_ROUND_UP)
        return fp4_e8m0_encode_up(amax * (1 / fp4_grid_max(grid)));
    if (rule == FP4_SCALE_EVEN)
        code += fraction >= 0x600000; /* 1.75 rounds to 2 in E2M1 */
    if (rule == FP4_SCALE_CEIL)
        code += fraction > 0;
    return (uint8_t)(code < 0 ? 0 : code);
}

static candidate by_power_of_two(const block *in, const fp4_recipe *recipe)
{
    const fp4_grid grid = recipe->format->grid;
    candidate out = {.scale = power_of_two_scale(in->amax, recipe->rule, grid)};
    const float inverse = 1 / fp4_e8m0_decode(out.scale);

    for (size_t i = 0; i < in->size; i++)
        out.codes[i] = round_to_grid(grid, in->x[i] * inverse);
    return out;
}

static candidate by_division(const block *in, const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;
    const float least = fp4_minifloat_least(fp4_scale_type(format));
    const float ideal = in->amax / (fp4_grid_max(format->grid) * recipe->tensor_scale);
    candidate out = {.scale = encode_scale(format, ideal == 0 ? 1 : fmaxf(ideal, least))};
    const float divisor = fp4_scale_value(format, out.scale) * recipe->tensor_scale;

    for (size_t i = 0; i < in->size; i++)
        out.codes[i] = round_to_grid(format->grid, without_negative_zero(in->x[i] / divisor));
    return out;
}

/* Rounds under a given scale byte, whose flag chooses the grid. */
static candidate by_reciprocal(const block *in, uint8_t scale_byte, const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;
    const bool second = scale_byte & fp4_second_grid_flag(format);
    const float scale = fp4_scale_value(format, scale_byte);
    const float inverse = scale == 0 ? 0 : 1 / (recipe->tensor_scale * scale);
    candidate out = {.scale = scale_byte};

    for (size_t i = 0; i < in->size; i++) {
        const float y = without_negative_zero(in->x[i] * inverse);
        out.codes[i] =
            second ? round_to_grid(format->second_grid, y * fp4_second_grid_inverse_step(format))
                   : round_to_grid(format->grid, y);
    }
    return out;
}

static float squared_error(const block *in, const candidate *stored, const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;
    const bool second = stored->scale & fp4_second_grid_flag(format);
    const float *grid = fp4_grid_values[fp4_block_grid(format, stored->scale)];
    const float step = second ? fp4_second_grid_step(format) : 1;
    const float scale = fp4_scale_value(format, stored->scale);
    float squares[FP4_MAX_BLOCK_SIZE] = {0};

    for (size_t i = 0; i < in->size; i++) {
        const float value = grid[stored->codes[i]];
        const float restored = (((value * scale) * recipe->tensor_amax) * step) / recipe->range;
        const float difference = restored - in->x[i];
        squares[i] = difference * difference;
    }
    return fp4_sum_squares(squares, in->size);
}

/* A tie keeps the first. */
static candidate better_of(const block *in, uint8_t first_scale, uint8_t second_scale,
                           const fp4_recipe *recipe)
{
    const candidate first = by_reciprocal(in, first_scale, recipe);
    const candidate second = by_reciprocal(in, second_scale, recipe);

    return squared_error(in, &second, recipe) < squared_error(in, &first, recipe) ? second : first;
}

static candidate quantize_block(const block *in, const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;

    if (!isfinite(in->amax))
        return (candidate){.scale = (uint8_t)fp4_scale_type(format)->nan_code};
    if (recipe->method == FP4_METHOD_POWER_OF_TWO)
        return by_power_of_two(in, recipe);
    if (recipe->method == FP4_METHOD_DIVISION)
        return by_division(in, recipe);

    const float ideal = (in->amax / fp4_grid_max(format->grid)) * recipe->inverse_scale;
    const uint8_t scale = encode_scale(format, ideal);

    if (recipe->method == FP4_METHOD_FOUR_OVER_SIX)
        return better_of(in, scale, encode_scale(format, ideal * 1.5F), recipe);
    if (format->second_grid != FP4_GRID_NONE)
        return better_of(in, scale, (uint8_t)(scale | fp4_second_grid_flag(format)), recipe);
    return by_reciprocal(in, scale, recipe);
}

uint32_t fp4_scalar_quantize(fp4_blocks dst, const uint8_t *src, fp4_dtype dtype, size_t count,
                             const fp4_recipe *recipe)
{
    const size_t block_size = recipe->format->info.block_size;
    uint32_t run_amax = 0;

    for (size_t start = 0; start < count; start += block_size) {
        block in = {.size = block_size};
        uint32_t amax = 0;

        for (size_t i = 0; i < fp4_min_size(block_size, count - start); i++) {
            in.x[i] = fp4_load_value(src, dtype, start + i);
            amax = fp4_max_u32(amax, fp4_magnitude_bits(in.x[i]));
        }
        in.amax = fp4_from_bits(amax);
        run_amax = fp4_max_u32(run_amax, amax);

        const candidate out = quantize_block(&in, recipe);
        *dst.scales++ = out.scale;
        for (size_t i = 0; i < block_size; i += 2)
            *dst.codes++ = (uint8_t)(out.codes[i] | out.codes[i + 1] << 4);
    }
    return run_amax;
}
