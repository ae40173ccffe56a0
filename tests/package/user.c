/* Valid as C and as C++. Fast-math in the library could turn these ties into 0x37 and 0x75. */
#include <fp4/fp4.h>

#include <stdio.h>
#include <string.h>

static bool works_on(fp4_backend backend)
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

/* Loading the library must not have switched on flush-to-zero, whatever flags it was built with. */
static bool keeps_subnormals(void)
{
#ifdef __FAST_MATH__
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
