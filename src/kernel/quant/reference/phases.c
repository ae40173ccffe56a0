/* The definition of the errors by which a phase is chosen. */
#include "kernel/quant/reference/reference.h"

double fp4_round_trip_error(const float *values, size_t count, const fp4_recipe *recipe,
                            fp4_quantize_kernel *quantize, fp4_dequantize_kernel *dequantize)
{
    float differences[FP4_PHASE_VALUES];
    uint8_t codes[FP4_PHASE_VALUES];
    uint8_t scales[FP4_PHASE_VALUES / FP4_MIN_BLOCK_SIZE];
    const fp4_blocks blocks = {codes, scales};
    double sums[FP4_PHASE_SUMS] = {0};

    quantize(blocks, (const uint8_t *)values, FP4_F32, count, recipe);
    dequantize((uint8_t *)differences, FP4_F32, blocks, count,
               &(fp4_decoding){recipe->format, .tensor_scale = recipe->tensor_scale});
    for (size_t i = 0; i < count; i++)
        differences[i] -= values[i];
    for (; count % FP4_PHASE_SUMS != 0; count++)
        differences[count] = 0;
    for (size_t first = 0; first < count; first += FP4_PHASE_SUMS)
        for (size_t i = 0; i < FP4_PHASE_SUMS; i++)
            sums[i] += (double)differences[first + i] * (double)differences[first + i];
    return fp4_add_phase_sums(sums, 1);
}

void fp4_scalar_phase_errors(double errors[FP4_PHASES], const float *values, size_t count,
                             const fp4_recipe recipes[FP4_PHASES])
{
    for (size_t phase = 0; phase < FP4_PHASES; phase++)
        errors[phase] = fp4_round_trip_error(values, count, &recipes[phase], fp4_scalar_quantize,
                                             fp4_scalar_dequantize);
}
