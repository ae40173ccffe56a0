/* The figures that follow from formulas. Tolerances cover the rounding of inputs and results. */
#include "study.h"

#include <math.h>

#define OUTPUTS                7168
#define PUBLISHED_INSTRUCTIONS 2.38

static double bits_of(fp4_format format)
{
    return format ? fp4_format_describe(format)->bits_per_value : 16;
}

static const char *name_of(fp4_format format)
{
    return format ? fp4_format_describe(format)->name : "bf16";
}

static void study_sizes(study *s)
{
    static const fp4_format formats[] = {FP4_MXFP4, FP4_NVFP4, FP4_LUT3, FP4_LUT3_E8M0};
    static const double bits[] = {4.25, 4.5, 3.125, 3.375};

    s->section = "Bits a value";
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        claim(s, bits[i], 0, bits_of(formats[i]), "%s", name_of(formats[i]));
    claim(s, 1.78, 0.005, bits_of(FP4_FP8_TENSOR) / bits_of(FP4_NVFP4), "FP8 over nvfp4");
}

typedef struct on_gpu {
    const char *gpu;
    fp4_format format; /* 0 for bf16 */
    double published;
    int activation_bits;
} on_gpu;

static void study_rooflines(study *s)
{
    static const on_gpu batches[] = {
        {"gb200", FP4_FP8_TENSOR, 312.5, 8}, {"gb200", FP4_NVFP4, 351.6, 4},
        {"gb200", FP4_MXFP4, 332.0, 4},      {"gb300", FP4_NVFP4, 527.3, 4},
        {"gb200", FP4_MXFP4, 166, 8},        {"rubin", FP4_MXFP4, 211, 8},
        {"rubin", FP4_LUT3, 155, 8}};
    static const on_gpu ceilings[] = {
        {"gb200", 0, 57, 0},          {"gb200", FP4_FP8_TENSOR, 114, 0},
        {"gb200", FP4_NVFP4, 203, 0}, {"gb200", FP4_MXFP4, 215, 0},
        {"rubin", FP4_NVFP4, 559, 0}, {"rubin", FP4_LUT3, 805, 0}};

    s->section = "Critical batch";
    for (const on_gpu *row = batches; row < batches + COUNT_OF(batches); row++) {
        const fp4_gpu *gpu = fp4_gpu_find(row->gpu);
        const double flops = row->activation_bits == 4 ? gpu->flops_4 : gpu->flops_8;

        claim(s, row->published, 0.5,
              fp4_critical_batch(bits_of(row->format), flops, gpu->bytes_per_second),
              "%s, %s by %d-bit activations", row->gpu, name_of(row->format), row->activation_bits);
    }
    s->section = "Tokens a second, for 70B parameters";
    for (const on_gpu *row = ceilings; row < ceilings + COUNT_OF(ceilings); row++)
        claim(s, row->published, 0.5,
              fp4_decode_ceiling(fp4_weight_bytes(70e9, bits_of(row->format)),
                                 fp4_gpu_find(row->gpu)->bytes_per_second),
              "%s, %s", row->gpu, name_of(row->format));
}

static void study_overheads(study *s)
{
    static const char *const gpus[] = {"gb200", "gb300", "rubin"};
    static const double over_outputs[] = {330, 460, 760};
    static const double percents[] = {4.6, 6.4, 10.6};

    s->section = "The cost of quantizing activations";
    for (size_t i = 0; i < COUNT_OF(gpus); i++) {
        const fp4_gpu *gpu = fp4_gpu_find(gpus[i]);
        const double cost = fp4_quantizing_cost(PUBLISHED_INSTRUCTIONS, OUTPUTS, gpu->flops_4, gpu);

        claim(s, over_outputs[i], 5, cost * OUTPUTS, "%s: times the outputs", gpus[i]);
        claim(s, percents[i], 0.1, 100 * cost, "%s: with %d outputs, %%", gpus[i], OUTPUTS);
    }
}

/* The first of three values, or another, as a block of them decodes. */
static double restored(fp4_format format, float first, size_t index)
{
    float values[3] = {first, 0.3F, 0.1F};
    fp4_tensor tensor =
        quantized((matrix){values, 1, 3}, format, &(fp4_quantize_options){.tensor_scale = 1});

    check(fp4_dequantize(values, FP4_F32, &tensor, NULL));
    fp4_tensor_free(&tensor);
    return (double)values[index];
}

static void study_examples(study *s)
{
    s->section = "Worked examples";
    claim(s, 3, 0, restored(FP4_MXFP4, 2.7F, 0), "mxfp4: 2.7 becomes");
    claim(s, 0.25, 0, restored(FP4_MXFP4, 2.7F, 1), "mxfp4: 0.3 beside 2.7 becomes");
    claim(s, 0, 0, restored(FP4_MXFP4, 2.7F, 2), "mxfp4: 0.1 beside 2.7 becomes");
    claim(s, 6, 0, restored(FP4_MXFP4, 7.74F, 0), "mxfp4: 7.74 becomes");
    claim(s, 6, 0, restored(FP4_MXFP4, 7.9F, 0), "mxfp4: 7.9 becomes");
    claim(s, 2.625, 0, restored(FP4_NVFP4, 2.7F, 0), "nvfp4 with no tensor scale: 2.7 becomes");
}

static void study_perplexity(study *s)
{
    static const double rises[] = {1, 2, 5};
    static const double needed[] = {29.2, 26.2, 22.3};
    static const fp4_format formats[] = {FP4_NVFP4, FP4_MXFP4, FP4_FP8_ROW};
    static const double predicted[] = {6.9, 19.3, 0.6};
    static const double tolerances[] = {0.15, 0.35,
                                        0.05}; /* the proxy's 0.06 dB, carried through */
    const double mxfp4_noise = pow(10, -sqnr_of(s, PROXY, FP4_MXFP4) / 10);

    s->section = "Perplexity, taking k = 8.25 as given";
    for (size_t i = 0; i < COUNT_OF(rises); i++)
        claim(s, needed[i], 0.05, fp4_sqnr_for_ratio(1 + rises[i] / 100, FP4_PUBLISHED_K),
              "The dB that a rise of %g%% needs", rises[i]);
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        claim(s, predicted[i], tolerances[i],
              100 * (fp4_perplexity_ratio(sqnr_of(s, PROXY, formats[i]), FP4_PUBLISHED_K) - 1),
              "The rise in %s, %%", name_of(formats[i]));
    claim(s, 8.5, 0.15, log(8.47 / 7.06) / mxfp4_noise,
          "k, from AMD's mxfp4 perplexities: 8.47 / 7.06");
    claim(s, 2.8, 0.15, log(7.53 / 7.10) / mxfp4_noise,
          "k, from AMD's mxfp4 perplexities: 7.53 / 7.10");
}

void study_arithmetic(study *s)
{
    study_sizes(s);
    study_rooflines(s);
    study_overheads(s);
    study_examples(s);
    study_perplexity(s);
}
