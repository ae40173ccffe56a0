#include <fp4/codec.h>

#include "codec/minifloat.h"

FP4_INLINE uint8_t encode(fp4_codec codec, float value, fp4_rounding rounding)
{
    return (uint8_t)fp4_minifloat_encode(&fp4_minifloats[codec], value, rounding, true);
}

uint8_t fp4_e2m1_encode(float value)
{
    return encode(FP4_E2M1, value, FP4_ROUND_NEAREST);
}

uint8_t fp4_e2m1_encode_toward_zero(float value)
{
    return encode(FP4_E2M1, value, FP4_ROUND_TOWARD_ZERO);
}

uint8_t fp4_e2m3_encode(float value)
{
    return encode(FP4_E2M3, value, FP4_ROUND_NEAREST);
}

uint8_t fp4_e3m2_encode(float value)
{
    return encode(FP4_E3M2, value, FP4_ROUND_NEAREST);
}

uint8_t fp4_e4m3_encode(float value)
{
    return encode(FP4_E4M3, value, FP4_ROUND_NEAREST);
}

uint8_t fp4_e5m2_encode(float value)
{
    return encode(FP4_E5M2, value, FP4_ROUND_NEAREST);
}

uint8_t fp4_ue5m3_encode(float value)
{
    return encode(FP4_UE5M3, value, FP4_ROUND_NEAREST);
}

uint8_t fp4_ue5m3_encode_up(float value)
{
    return encode(FP4_UE5M3, value, FP4_ROUND_UP);
}

uint8_t fp4_e8m0_encode(float value)
{
    return encode(FP4_E8M0, value, FP4_ROUND_NEAREST);
}

uint8_t fp4_e8m0_encode_toward_zero(float value)
{
    return encode(FP4_E8M0, value, FP4_ROUND_TOWARD_ZERO);
}

uint8_t fp4_e8m0_encode_up(float value)
{
    return encode(FP4_E8M0, value, FP4_ROUND_UP);
}

float fp4_e2m1_decode(uint8_t code)
{
    return fp4_minifloat_decode(&fp4_minifloats[FP4_E2M1], code);
}

float fp4_e2m3_decode(uint8_t code)
{
    return fp4_minifloat_decode(&fp4_minifloats[FP4_E2M3], code);
}

float fp4_e3m2_decode(uint8_t code)
{
    return fp4_minifloat_decode(&fp4_minifloats[FP4_E3M2], code);
}

float fp4_e4m3_decode(uint8_t code)
{
    return fp4_minifloat_decode(&fp4_minifloats[FP4_E4M3], code);
}

float fp4_e5m2_decode(uint8_t code)
{
    return fp4_minifloat_decode(&fp4_minifloats[FP4_E5M2], code);
}

float fp4_ue5m3_decode(uint8_t code)
{
    return fp4_minifloat_decode(&fp4_minifloats[FP4_UE5M3], code);
}

float fp4_e8m0_decode(uint8_t code)
{
    return fp4_minifloat_decode(&fp4_minifloats[FP4_E8M0], code);
}
