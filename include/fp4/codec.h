/*
 * Small floating-point numbers, to and from float32.
 *
 * A code sits in the low bits of its byte: sign, exponent, mantissa from high to low. Decoding is
 * exact and ignores the byte's unused bits. Encoding follows NVIDIA's saturating conversions:
 *  - Values beyond the largest code, and Inf, become the largest code.
 *  - The sign is copied, so small negatives become -0. UE5M3 and E8M0 encode the magnitude.
 *  - NaN becomes 0x7F in E4M3 and E5M2, and 0xFF in UE5M3 and E8M0. The other codecs have no
 *    NaN, and give their largest positive code.
 */
#ifndef FP4_CODEC_H
#define FP4_CODEC_H

#include <fp4/execution.h>
#include <fp4/status.h>
#include <fp4/version.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

FP4_BEGIN_DECLS

/* Codecs, formats and dtypes share no number, so that one passed for another is refused. */
typedef enum fp4_codec {
    FP4_E2M1 = 8,   /* 0.5 to 6 */
    FP4_E2M3 = 9,   /* 0.125 to 7.5 */
    FP4_E3M2 = 10,  /* 0.0625 to 28 */
    FP4_E4M3 = 11,  /* 2^-9 to 448, NaN */
    FP4_E5M2 = 12,  /* 2^-16 to 57344, Inf, NaN */
    FP4_UE5M3 = 13, /* 2^-17 to 114688, NaN; no sign */
    FP4_E8M0 = 14   /* 2^(code - 127), NaN; no sign and no zero */
} fp4_codec;

typedef enum fp4_rounding {
    /*
     * Ties go to the even code. E8M0 rounds as ml_dtypes does: ties go up, and so does everything
     * between its two least values.
     */
    FP4_ROUND_NEAREST = 0,
    FP4_ROUND_TOWARD_ZERO = 1,
    FP4_ROUND_UP = 2 /* toward +Inf */
} fp4_rounding;

/* These encode one value, rounded to nearest unless the name says otherwise. */
FP4_API uint8_t fp4_e2m1_encode(float value);
FP4_API uint8_t fp4_e2m1_encode_toward_zero(float value);
FP4_API uint8_t fp4_e2m3_encode(float value);
FP4_API uint8_t fp4_e3m2_encode(float value);
FP4_API uint8_t fp4_e4m3_encode(float value);
FP4_API uint8_t fp4_e5m2_encode(float value);
FP4_API uint8_t fp4_ue5m3_encode(float value);
FP4_API uint8_t fp4_ue5m3_encode_up(float value);
FP4_API uint8_t fp4_e8m0_encode(float value);
FP4_API uint8_t fp4_e8m0_encode_toward_zero(float value);
FP4_API uint8_t fp4_e8m0_encode_up(float value);

/* These decode one code, exactly. */
FP4_API float fp4_e2m1_decode(uint8_t code);
FP4_API float fp4_e2m3_decode(uint8_t code);
FP4_API float fp4_e3m2_decode(uint8_t code);
FP4_API float fp4_e4m3_decode(uint8_t code);
FP4_API float fp4_e5m2_decode(uint8_t code);
FP4_API float fp4_ue5m3_decode(uint8_t code);
FP4_API float fp4_e8m0_decode(uint8_t code);

typedef struct fp4_encode_options {
    fp4_rounding rounding;
    /*
     * A value that rounds beyond the largest code becomes Inf in E5M2, and NaN in E4M3, UE5M3 and
     * E8M0. The other codecs have neither, and saturate regardless.
     */
    bool no_saturation;
    fp4_backend backend;
    fp4_reserved reserved;
} fp4_encode_options;

typedef struct fp4_decode_options {
    fp4_backend backend;
    fp4_reserved reserved;
} fp4_decode_options;

/*
 * Encodes `count` values, one code to a byte. If any is NaN or Inf, all codes are still written,
 * and the result is FP4_ERROR_NOT_FINITE.
 */
FP4_API fp4_status fp4_encode(uint8_t *codes, fp4_codec codec, const float *values, size_t count,
                              const fp4_encode_options *options);

/* Decodes `count` codes, one to a byte. */
FP4_API fp4_status fp4_decode(float *values, const uint8_t *codes, fp4_codec codec, size_t count,
                              const fp4_decode_options *options);

FP4_END_DECLS

#endif
