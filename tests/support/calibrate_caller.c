/* Prints what each function of fp4calibrate returns. test_limits.c runs it under ulimit. */
#include <fp4/calibrate.h>

#include <stdio.h>

#define SIDE ((size_t)64)

int main(void)
{
    static float hessian[SIDE * SIDE];
    static const float rows[SIDE * SIDE] = {1, -2, 3};
    fp4_tensor w;

    if (fp4_tensor_alloc(&w, FP4_NVFP4, SIDE, SIDE) != FP4_OK)
        return 1;
    printf("fp4_hessian_add: %s\n",
           fp4_status_message(fp4_hessian_add(hessian, rows, FP4_F32, SIDE, SIDE, NULL)));
    printf("fp4_gptq: %s\n", fp4_status_message(fp4_gptq(&w, rows, FP4_F32, hessian, NULL)));
    fp4_tensor_free(&w);
    return 0;
}
