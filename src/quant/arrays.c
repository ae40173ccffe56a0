/* The codecs over arrays. */
#include <fp4/codec.h>

#include "base/fpmode.h"
#include "base/size.h"
#include "base/try.h"
#include "base/version.h"
#include "kernel/kernels.h"

typedef struct encode_job {
    const fp4_kernels *kernels;
    uint8_t *codes;
    const float *values;
    size_t count;
    fp4_encoding encoding;
    uint32_t amax;
} encode_job;

typedef struct decode_job {
    const fp4_kernels *kernels;
    float *values;
    const uint8_t *codes;
    size_t count;
    const fp4_minifloat *type;
} decode_job;

static void run_encode(void *argument)
{
    encode_job *job = argument;

    job->amax = job->kernels->encode(job->codes, job->values, job->count, &job->encoding);
}

static void run_decode(void *argument)
{
    const decode_job *job = argument;

    job->kernels->decode(job->values, job->codes, job->count, job->type);
}

static fp4_status check_arrays(const uint8_t *codes, fp4_codec codec, const float *values,
                               size_t count)
{
    if (codec < FP4_E2M1 || (size_t)codec >= FP4_COUNT_OF(fp4_minifloats))
        return FP4_ERROR_UNKNOWN_CODEC;
    if (count > PTRDIFF_MAX / sizeof *values)
        return FP4_ERROR_SIZE_OVERFLOW;
    return count == 0 || (codes && values) ? FP4_OK : FP4_ERROR_NULL_POINTER;
}

fp4_status fp4_encode(uint8_t *codes, fp4_codec codec, const float *values, size_t count,
                      const fp4_encode_options *options)
{
    const fp4_encode_options settings = options ? *options : (fp4_encode_options){0};
    const fp4_kernels *kernels;

    FP4_TRY(check_arrays(codes, codec, values, count));
    FP4_TRY(fp4_check_reserved(&settings.reserved));
    if ((unsigned)settings.rounding > FP4_ROUND_UP)
        return FP4_ERROR_UNKNOWN_ROUNDING;
    FP4_TRY(fp4_select_kernels(&kernels, settings.backend));

    const fp4_encoding encoding = {&fp4_minifloats[codec], settings.rounding,
                                   !settings.no_saturation};
    encode_job job = {kernels, codes, values, count, encoding, 0};
    if (count > 0)
        fp4_with_default_fpmode(run_encode, &job);
    return fp4_finite_or_error(job.amax);
}

fp4_status fp4_decode(float *values, const uint8_t *codes, fp4_codec codec, size_t count,
                      const fp4_decode_options *options)
{
    const fp4_decode_options settings = options ? *options : (fp4_decode_options){0};
    const fp4_kernels *kernels;

    FP4_TRY(check_arrays(codes, codec, values, count));
    FP4_TRY(fp4_check_reserved(&settings.reserved));
    FP4_TRY(fp4_select_kernels(&kernels, settings.backend));
    if (count > 0)
        fp4_with_default_fpmode(
            run_decode, &(decode_job){kernels, values, codes, count, &fp4_minifloats[codec]});
    return FP4_OK;
}
