#include "support/nvidia.h"

#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>

#include <algorithm>

bool nvidia_has_ue5m3(void)
{
    return NVIDIA_HAS_UE5M3;
}

float nvidia_ue5m3_decode([[maybe_unused]] uint8_t code)
{
#if NVIDIA_HAS_UE5M3
    return __bfloat162float(__nv_cvt_ue5m3_to_bf16raw(code));
#else
    return 0;
#endif
}

bool nvidia_encode(uint8_t *codes, fp4_codec codec, const float *values, size_t count,
                   fp4_rounding rounding, bool saturate)
{
    const cudaRoundMode modes[] = {cudaRoundNearest, cudaRoundZero, cudaRoundPosInf};
    const cudaRoundMode mode = modes[rounding];
    const __nv_saturation_t limit = saturate ? __NV_SATFINITE : __NV_NOSAT;
    const auto convert_if = [&](bool exists, auto convert) {
        if (exists)
            std::transform(values, values + count, codes, convert);
        return exists;
    };
    const bool small_exists = saturate && rounding != FP4_ROUND_UP;
    const bool nearest = rounding == FP4_ROUND_NEAREST;

    switch (codec) {
    case FP4_E2M1:
        return convert_if(small_exists,
                          [=](float x) { return __nv_cvt_float_to_fp4(x, __NV_E2M1, mode); });
    case FP4_E2M3:
        return convert_if(small_exists,
                          [=](float x) { return __nv_cvt_float_to_fp6(x, __NV_E2M3, mode); });
    case FP4_E3M2:
        return convert_if(small_exists,
                          [=](float x) { return __nv_cvt_float_to_fp6(x, __NV_E3M2, mode); });
    case FP4_E4M3:
        return convert_if(nearest,
                          [=](float x) { return __nv_cvt_float_to_fp8(x, limit, __NV_E4M3); });
    case FP4_E5M2:
        return convert_if(nearest,
                          [=](float x) { return __nv_cvt_float_to_fp8(x, limit, __NV_E5M2); });
    case FP4_E8M0:
        return convert_if(!nearest,
                          [=](float x) { return __nv_cvt_float_to_e8m0(x, limit, mode); });
    case FP4_UE5M3:
#if NVIDIA_HAS_UE5M3
        return convert_if(true, [=](float x) { return __nv_cvt_float_to_ue5m3(x, limit, mode); });
#endif
        break;
    }
    return false;
}
