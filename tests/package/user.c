/* Checks results that the wrong compiler flags would change. It is valid as C and as C++. */
#include <fp4/fp4.h>

#include <stdio.h>
#include <string.h>

/* Fast-math in the library could turn these ties into 0x37 and 0x75. */
static bool rounds_ties(fp4_backend backend)
{
    const float x[4] = {11.25F, 2.34375F, 4.6875F, 9.375F};
    fp4_quantize_options options;
    fp4_error_stats stats;
    fp4_tensor w;

    memset(&options, 0, sizeof options);
    options.tensor_scale = 1;
    options.backend = backend;

    const bool works = fp4_tensor_alloc(&w, FP4_NVFP4, 1, 4) == FP4_OK &&
                       fp4_quantize(&w, x, FP4_F32, &options) == FP4_OK &&
                       fp4_measure_error(&stats, &w, x, FP4_F32, NULL) == FP4_OK &&
                       w.scales[0] == 0x3F && w.codes[0] == 0x27 && w.codes[1] == 0x64;
    fp4_tensor_free(&w);
    printf("%s: %s\n", fp4_backend_name(backend), works ? "right" : "wrong");
    return works;
}

/*
 * The dot product and the tensor scale are both 1 + 2^-12. Their product rounds to 1 + 2^-11, which
 * the bias cancels. Fusing the product with the bias would leave 2^-24.
 */
static bool rounds_before_the_bias(fp4_backend backend)
{
    const float x[16] = {1.000244140625F};
    const float bias = -1.00048828125F;
    uint8_t codes[8] = {2}; /* 1.0 */
    uint8_t scale = 0x38;   /* 1.0 */
    fp4_matmul_options options;
    fp4_weights *packed = NULL;
    fp4_tensor w;
    float y = 1;

    memset(&w, 0, sizeof w);
    w.format = FP4_NVFP4;
    w.rows = 1;
    w.cols = 16;
    w.codes = codes;
    w.scales = &scale;
    w.tensor_scale = x[0];
    memset(&options, 0, sizeof options);
    options.bias = &bias;
    options.backend = backend;

    const bool works = fp4_weights_pack(&packed, &w, NULL) == FP4_OK &&
                       fp4_matmul(&y, x, 1, packed, &options) == FP4_OK && y == 0;
    fp4_weights_free(packed);
    printf("%s: the matmul is %g\n", fp4_backend_name(backend), (double)y);
    return works;
}

static bool works_on(fp4_backend backend)
{
    return rounds_ties(backend) && rounds_before_the_bias(backend);
}

/* Loading the library must not have switched on flush-to-zero, whatever flags it was built with. */
static bool keeps_subnormals(void)
{
#ifdef LINKED_WITH_FAST_MATH
    return true; /* this program has done so itself */
#else
    volatile float least = 1e-45F;
    return least * 2 > 0;
#endif
}

int main(void)
{
    if (!keeps_subnormals())
        return 1;
    return works_on(FP4_BACKEND_SCALAR) && works_on(fp4_backend_default()) ? 0 : 1;
}
