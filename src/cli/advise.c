/* The advise command. */
#include "samples.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_OUTPUTS 7168

static const char *const usual_formats[] = {"mxfp8_e4m3",  "fp8_row", "mxfp6_e2m3", "nvfp4",
                                            "nvfp4_ue5m3", "if4",     "int4_g32",   "mxfp4",
                                            "lut3",        NULL};

typedef struct setting {
    const hardware_request *given;
    const fp4_architecture *architecture; /* NULL if it is not known */
    double bandwidth;
    double outputs;
    double k;
    matrix proxy;
} setting;

/* NaN stands for what does not apply, or cannot be known. */
typedef struct advice {
    const char *name;
    double bits;
    double bytes;
    double tokens_per_second;
    double critical_batch;
    double quantizing_cost;
    double sqnr_db;
    double perplexity_ratio;
    const char *native; /* "yes", "no" or NULL */
} advice;

static double flops_at(const setting *s, unsigned native_bits)
{
    const fp4_gpu *gpu = s->given->gpu;

    if (s->given->flops > 0)
        return s->given->flops;
    return native_bits == 4 ? gpu->flops_4 : native_bits == 8 ? gpu->flops_8 : gpu->flops_16;
}

static advice advice_for_bits(const setting *s, const char *name, double bits, unsigned native_bits)
{
    const double bytes = fp4_weight_bytes(s->given->parameters, bits);

    return (advice){name,
                    bits,
                    bytes,
                    fp4_decode_ceiling(bytes, s->bandwidth),
                    fp4_critical_batch(bits, flops_at(s, native_bits), s->bandwidth),
                    (double)NAN,
                    (double)NAN,
                    1,
                    !s->architecture ? NULL
                    : native_bits    ? "yes"
                                     : "no"};
}

static advice advice_for(const setting *s, const char *name)
{
    fp4_format format;

    check(fp4_format_from_name(&format, name));

    const fp4_format_info *info = fp4_format_describe(format);
    const unsigned native_bits = fp4_native_bits(s->architecture, format);
    advice a = advice_for_bits(s, name, info->bits_per_value, native_bits);

    a.sqnr_db = errors_of(s->proxy, format, NULL).sqnr_db;
    a.perplexity_ratio = fp4_perplexity_ratio(a.sqnr_db, s->k);
    if (s->architecture && native_bits == 4)
        a.quantizing_cost =
            fp4_quantizing_cost(info->block_size == 32 ? s->architecture->mxfp4_instructions
                                                       : s->architecture->nvfp4_instructions,
                                s->outputs, flops_at(s, native_bits), s->given->gpu);
    return a;
}

static void print_in_json(advice a)
{
    print_json_element(json_pack(
        "{s:s, s:f, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "format", a.name, "bits", a.bits, "bytes",
        json_figure(a.bytes), "decode_tokens_per_second", json_figure(a.tokens_per_second),
        "critical_batch", json_figure(a.critical_batch), "native",
        a.native ? json_boolean(a.native[0] == 'y') : json_null(), "quantizing_cost",
        json_figure(a.quantizing_cost), "proxy_sqnr_db", json_figure(a.sqnr_db),
        "estimated_perplexity_ratio", json_figure(a.perplexity_ratio)));
}

static label percent_label(double fraction)
{
    label result = {"-"};

    if (fraction > 0)
        snprintf(result.chars, sizeof result.chars, fraction < 10 ? "+%.1f%%" : "over +1000%%",
                 100 * fraction);
    return result;
}

static void print_row(advice a)
{
    printf("%-12s %6.3f %9s %9.*f %9.0f %7s %11s %12s\n", a.name, a.bits, size_label(a.bytes).chars,
           a.tokens_per_second < 10 ? 2 : 0, a.tokens_per_second, a.critical_batch,
           a.native ? a.native : "?", percent_label(a.quantizing_cost).chars,
           percent_label(a.perplexity_ratio - 1).chars);
}

static void print_heading(const setting *s)
{
    printf("%s parameters, at %s/s", count_label(s->given->parameters).chars,
           size_label(s->bandwidth).chars);
    if (s->architecture)
        printf(", on %s", s->architecture->name);
    printf("\n\n%-12s %6s %9s %9s %9s %7s %11s %12s\n", "", "", "", "decode,", "critical", "",
           "quantizing", "perplexity,");
    printf("%-12s %6s %9s %9s %9s %7s %11s %12s\n", "format", "bits", "weights", "tokens/s",
           "batch", "native", "activations", "an estimate");
}

static void print_notes(const setting *s)
{
    printf("\nDecode is a ceiling for one sequence: reading the weights, and nothing else.\n"
           "Above the critical batch, multiplying takes longer than that read.%s\n"
           "Quantizing is the time that it adds to a layer with %.0f outputs. It is known\n"
           "only for a --gpu, and a format that it multiplies at the 4-bit rate.\n"
           "Perplexity is estimated for quantized weights and activations, as\n"
           "exp(%g x noise / signal). Measure it before you rely on it.\n",
           s->given->flops > 0 ? ""
                               : " A format\nthat is not native is multiplied at the 16-bit rate.",
           s->outputs, s->k);
}

static setting setting_of(const hardware_request *given)
{
    if (given->parameters == 0)
        fail_usage(&advise_command, "--params is missing, as in --params 70B");
    if (!given->gpu && !(given->flops > 0 && given->bandwidth > 0))
        fail_usage(&advise_command, "name a --gpu, or give both --flops and --bandwidth");
    if (given->gpu && given->architecture)
        fail_usage(&advise_command, "--arch is for hardware that --gpu does not name");
    return (setting){
        given,
        given->gpu ? fp4_architecture_find(given->gpu->architecture) : given->architecture,
        given->gpu && given->bandwidth == 0 ? given->gpu->bytes_per_second : given->bandwidth,
        given->outputs > 0 ? given->outputs : DEFAULT_OUTPUTS,
        given->k > 0 ? given->k : FP4_PUBLISHED_K,
        proxy_matrix()};
}

static int run_advise(const request *r)
{
    const setting s = setting_of(&r->hardware);
    void (*print)(advice) = r->json ? print_in_json : print_row;

    if (r->json) {
        print_json_start(json_pack("{s:f, s:s?, s:s?, s:f, s:f, s:f}", "parameters",
                                   s.given->parameters, "gpu",
                                   s.given->gpu ? s.given->gpu->name : NULL, "architecture",
                                   s.architecture ? s.architecture->name : NULL, "bytes_per_second",
                                   s.bandwidth, "outputs", s.outputs, "k", s.k));
        print_json_list("formats");
    } else {
        print_heading(&s);
    }
    print(advice_for_bits(&s, "bf16", 16, 16));
    for (const char *const *name = r->formats[0] ? r->formats : usual_formats; *name; name++)
        print(advice_for(&s, *name));
    if (r->json)
        print_json_end();
    else
        print_notes(&s);
    free(s.proxy.values);
    return EXIT_SUCCESS;
}

const command advise_command = {
    .name = "advise",
    .summary = "estimate each format's size, speed and accuracy on a GPU",
    .operands = "--params COUNT",
    .options = OPTIONS(OPTION_PARAMS, OPTION_GPU, OPTION_FLOPS, OPTION_BANDWIDTH, OPTION_ARCH,
                       OPTION_OUTPUTS, OPTION_K, OPTION_FORMAT),
    .description =
        "For a model of COUNT parameters, give each format's bytes, its ceiling on\n"
        "decoding, its critical batch, whether it runs natively, the cost of quantizing\n"
        "activations, and an estimate of its perplexity. Numbers may end in K, M, B or G,\n"
        "T or P. --format may be repeated.\n",
    .examples = "  fp4 advise --params 70B --gpu gb200\n"
                "  fp4 advise --params 8B --flops 500T --bandwidth 273G --arch sm_121a\n",
    .run = run_advise,
};
