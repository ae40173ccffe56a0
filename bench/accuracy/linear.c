/* For activations.py, which loads this as a module to run a model's linear layers on libfp4. */
#include <fp4/fp4.h>

fp4_status quantize_into(uint8_t *codes, uint8_t *scales, fp4_weights **weights,
                         const float *values, size_t rows, size_t cols, const char *format_name,
                         const char *rule_name);
fp4_status multiply(float *y, const float *x, size_t m, const fp4_weights *weights,
                    fp4_activation_kind kind);

/* Gives dense codes and scales, and a packed copy unless `weights` is NULL. */
fp4_status quantize_into(uint8_t *codes, uint8_t *scales, fp4_weights **weights,
                         const float *values, size_t rows, size_t cols, const char *format_name,
                         const char *rule_name)
{
    fp4_tensor tensor = {.rows = rows, .cols = cols};
    fp4_quantize_options options = {0};
    fp4_status status = fp4_format_from_name(&tensor.format, format_name);

    tensor.codes = codes;
    tensor.scales = scales;
    if (status == FP4_OK)
        status = fp4_scale_rule_from_name(&options.scale_rule, rule_name);
    if (status == FP4_OK)
        status = fp4_quantize(&tensor, values, FP4_F32, &options);
    if (status == FP4_OK && weights)
        status = fp4_weights_pack(weights, &tensor, NULL);
    return status;
}

fp4_status multiply(float *y, const float *x, size_t m, const fp4_weights *weights,
                    fp4_activation_kind kind)
{
    return fp4_matmul(y, x, m, weights, &(fp4_matmul_options){.activations = kind});
}
