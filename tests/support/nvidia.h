/* NVIDIA's host conversions, which are C++, for a C test. */
#ifndef TESTS_NVIDIA_H
#define TESTS_NVIDIA_H

#include <fp4/fp4.h>

FP4_BEGIN_DECLS

/* Returns false, and writes nothing, if these CUDA headers have no such conversion. */
bool nvidia_encode(uint8_t *codes, fp4_codec codec, const float *values, size_t count,
                   fp4_rounding rounding, bool saturate);

/* Whether the headers define UE5M3; nvidia_ue5m3_decode() needs that. */
bool nvidia_has_ue5m3(void);
float nvidia_ue5m3_decode(uint8_t code);

FP4_END_DECLS

#endif
