#include "targets.h"

#include "peers.h"

#include <stdio.h>
#include <string.h>

#define MAX_TARGETS 128

static const baseline the_peer = {"the peer", {"ggml *", "ik *", "ORT *"}};
static const baseline best_of_ggml = {"ggml's best", {"ggml *"}};
static const baseline peak = {NULL, {"int8 peak"}};
static const baseline bandwidth = {"bandwidth", {"read *"}};
static const baseline sgemm = {NULL, {"OpenBLAS sgemm"}};

static const char *const fp4_names[] = {"mxfp4", "nvfp4"};

static target targets[MAX_TARGETS];
static size_t target_count;

const target *target_at(size_t index)
{
    return index < target_count ? &targets[index] : NULL;
}

/* What the targets of one group have in common. */
typedef struct group {
    const char *name;
    const char *table;
    comparison comparison;
    size_t m;
    const char *rows; /* what follows the format in the names of libfp4's rows */
} group;

/* Its name is the group's, the format's and the detail, with slashes between. */
static void add(group g, const char *format, const char *detail, baseline against, double must,
                double aim)
{
    if (target_count == MAX_TARGETS)
        fail("too many targets");

    target *goal = &targets[target_count++];

    *goal = (target){"", table_named(g.table), g.comparison, g.m, "", against, must, aim};
    snprintf(goal->name, sizeof goal->name, "%s/%s%s%s", g.name, format, detail[0] ? "/" : "",
             detail);
    snprintf(goal->rows, sizeof goal->rows, "%s%s", format, g.rows);
}

static baseline own_rows(const char *format, const char *rest)
{
    baseline result = {0};

    snprintf(result.patterns[0], sizeof result.patterns[0], "%s%s", format, rest);
    return result;
}

static const char *name_of(fp4_format format)
{
    return fp4_format_describe(format)->name;
}

static void add_large_batches(void)
{
    const group g = {"gemm", "4096x4096", RATES, 256, " fast"};
    const bool avx2 = is_avx2_alone();

    if (strcmp(fp4_backend_extension(chosen_backend()), "vnni") == 0) {
        add(g, "mxfp4", "peak", peak, 0.75, 0.88);
        add(g, "mxfp4", "ggml", best_of_ggml, 2.5, 0);
        add(g, "mxfp4", "peer", the_peer, 1.5, 2);
        add(g, "nvfp4", "peak", peak, 0.6, 0.72);
        add(g, "nvfp4", "ggml", best_of_ggml, 2, 0);
        add(g, "nvfp4", "peer", the_peer, 1.2, 2);
        return;
    }
    /* Of the other backends, only AVX2 has figures to reach. */
    for (size_t i = 0; i < COUNT_OF(fp4_names); i++) {
        add(g, fp4_names[i], "peak", peak, 0, 0);
        add(g, fp4_names[i], "int8", own_rows(fp4_names[i], " int8"), avx2 ? 1.25 : 0, 0);
        add(g, fp4_names[i], "peer", the_peer, avx2 ? 1.55 : 0, avx2 ? 2 : 0);
    }
}

static void add_small_batches(void)
{
    static const char *const modes[] = {" fast", " int8", " float"};

    for (size_t i = 0; i < COUNT_OF(fp4_names); i++)
        add((group){"batch8", "4096x4096", RATES, 8, " fast"}, fp4_names[i], "", the_peer, 1.35, 2);
    for (size_t i = 0; i < COUNT_OF(fp4_names); i++)
        for (size_t j = 0; j < COUNT_OF(modes); j++)
            add((group){"order", "batches", ORDER, 0, modes[j]}, fp4_names[i], modes[j] + 1,
                (baseline){0}, 1, 0);
}

/* Beyond the main four formats, the faster kind of activations counts. */
static void add_single_rows(void)
{
    const group main_four = {"gemv", "4096x4096", BANDWIDTH, 1, " fast"};
    const group others = {"gemv", "formats", BANDWIDTH, 1, " *"};

    for (const fp4_format *f = main_formats; *f; f++)
        add(main_four, name_of(*f), "", bandwidth, 0.8, 0.95);
    for (const fp4_format *f = wide_formats; *f; f++)
        add(others, name_of(*f), "", bandwidth, 0.6, 0.9);
    add(others, "bf16", "", bandwidth, 0.6, 0.9);
    for (const fp4_format *f = lookup_formats; *f; f++)
        add(others, name_of(*f), "", bandwidth, 0.25, 0.6);
}

static void add_batches_of_other_formats(void)
{
    const group g = {"gemm128", "formats", RATES, 128, " *"};

    for (const fp4_format *f = wide_formats; *f; f++)
        add(g, name_of(*f), "sgemm", sgemm, 0.9, 0);
    for (const fp4_format *f = lookup_formats; *f; f++)
        add(g, name_of(*f), "sgemm", sgemm, 0.9, 0);
    add(g, "bf16", "sgemm", sgemm, 0.9, 0);
    add(g, "int8_g32", "ggml", (baseline){NULL, {"ggml Q8_0*"}}, 1.5, 2);
    add(g, "bf16", "ggml", (baseline){NULL, {"ggml bf16*"}}, 0, 2);
}

static void add_quantizing(void)
{
    for (const fp4_format *f = wide_formats; *f; f++)
        add((group){"quantize", "quantizers", RATES, 1, ""}, name_of(*f), "", own_rows("nvfp4", ""),
            0.6, 0);
}

static void add_two_threads(const char *name, const char *table_name)
{
    for (size_t i = 0; i < COUNT_OF(fp4_names); i++) {
        for (size_t m = 1; m <= 64; m *= 8) {
            char tokens[24];

            snprintf(tokens, sizeof tokens, "%zu", m);
            add((group){name, table_name, THREADS, m, " fast"}, fp4_names[i], tokens, (baseline){0},
                1.6, 0);
        }
    }
}

/* The scalar matmul counts in its faster mode, so that a slow reference flatters nothing. */
static void add_portable(void)
{
    const group gemv = {"portable", "plain-c", RATES, 1, " portable fast"};
    const group gemm = {"portable", "plain-c", RATES, 32, " portable fast"};
    const group quantize = {"portable", "quantizers", RATES, 1, " portable"};

    for (size_t i = 0; i < COUNT_OF(fp4_names); i++) {
        const char *format = fp4_names[i];

        add(gemv, format, "1", own_rows(format, " scalar *"), 6, 0);
        add(gemm, format, "32", own_rows(format, " scalar *"), 6, 0);
        add(quantize, format, "quantize", own_rows(format, " scalar"), 4, 0);
    }
}

void build_targets(void)
{
    add_large_batches();
    add_small_batches();
    add_single_rows();
    add_batches_of_other_formats();
    add_quantizing();
    add_two_threads("threads/layer", "small-layer");
    add_two_threads("threads/experts", "experts");
    add_portable();
}
