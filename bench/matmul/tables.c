/* What there is to time. */
#include "machine.h"
#include "peers.h"
#include "table.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MAX_TABLES 16

const fp4_format main_formats[] = {FP4_MXFP4, FP4_NVFP4, FP4_NVINT4, FP4_IF4, 0};

const fp4_format wide_formats[] = {
    FP4_FP8_TENSOR, FP4_FP8_ROW,    FP4_FP8_128X128, FP4_MXFP8_E4M3,
    FP4_MXFP8_E5M2, FP4_MXFP6_E2M3, FP4_MXFP6_E3M2,  FP4_NVFP6_E2M3,
    FP4_NVFP6_E3M2, FP4_NVINT6,     FP4_IF6_E2M3,    FP4_IF6_E3M2,
    FP4_INT8_G32,   FP4_INT4_G32,   FP4_NVFP4_UE5M3, 0,
};

const fp4_format lookup_formats[] = {FP4_LUT3, FP4_LUT3_E8M0, 0};

static const fp4_format fp4_formats[] = {FP4_MXFP4, FP4_NVFP4, 0};

/* The likely winners come first, so that fewer qualify. */
static const char *const ggml_types[] = {"Q4_K", "Q4_0", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4"};

/*
 * In a large batch, the plain types are converted to 8 bits on the fly, which can be the fastest.
 */
static const char *const ik_types[] = {"Q4_0_R8",   "IQ4_XS",    "Q4_K_R4", "MXFP4_R8", "IQ4_XS_R8",
                                       "IQ4_NL_R4", "IQ4_KS_R4", "IQ4_KS",  "Q4_K",     "Q4_0"};

static table tables[MAX_TABLES];
static size_t table_count;

table *table_at(size_t index)
{
    return index < table_count ? &tables[index] : NULL;
}

table *table_named(const char *name)
{
    for (size_t i = 0; i < table_count; i++)
        if (strcmp(tables[i].name, name) == 0)
            return &tables[i];
    fail("a target names no table");
}

static void add_column(table *t, size_t m, int threads)
{
    if (t->column_count == MAX_COLUMNS)
        fail("too many columns");
    t->columns[t->column_count++] = (column){m, threads};
}

/* With a column on one thread for each of `batches`, which ends with 0. */
static table *add_table(const char *name, const char *title, layer shape, int rounds,
                        const size_t *batches)
{
    if (table_count == MAX_TABLES)
        fail("too many tables");

    table *t = &tables[table_count++];

    t->name = name;
    t->title = title;
    t->layer = shape;
    t->rounds = rounds;
    for (; *batches; batches++)
        add_column(t, *batches, 1);
    return t;
}

__attribute__((format(printf, 3, 4))) static void add_row(table *t, contender c, const char *name,
                                                          ...)
{
    va_list arguments;

    if (!c.kind->load)
        return;
    if (t->row_count == MAX_ROWS)
        fail("too many rows");
    va_start(arguments, name);
    vsnprintf(c.name, sizeof c.name, name, arguments);
    va_end(arguments);
    t->rows[t->row_count++].contender = c;
}

static const char *name_of(fp4_format format)
{
    return format == BF16_WEIGHTS ? "bf16" : fp4_format_describe(format)->name;
}

/* A row's name is its format's, and then how it multiplies. */
static void add_libfp4(table *t, contender c)
{
    const char *mode = "fast";

    if (c.activations != FP4_ACT_INT8_FAST)
        mode = c.activations == FP4_ACT_INT8 ? "int8" : "float";
    c.kind = &libfp4_kind;
    if (c.backend != FP4_BACKEND_AUTO)
        add_row(t, c, "%s %s %s", name_of(c.format), fp4_backend_name(c.backend), mode);
    else
        add_row(t, c, "%s %s%s", name_of(c.format), mode, c.in_place ? " in place" : "");
}

enum modes {
    FAST = 1,
    INT8 = 2,
    FLOAT = 4,
    IN_PLACE = 8 /* with FP4_ACT_INT8_FAST */
};

static void add_formats(table *t, const fp4_format *formats, unsigned modes)
{
    for (const fp4_format *f = formats; *f; f++) {
        if (modes & FAST)
            add_libfp4(t, (contender){.format = *f, .activations = FP4_ACT_INT8_FAST});
        if (modes & INT8)
            add_libfp4(t, (contender){.format = *f, .activations = FP4_ACT_INT8});
        if (modes & FLOAT)
            add_libfp4(t, (contender){.format = *f, .activations = FP4_ACT_FLOAT});
        if (modes & IN_PLACE)
            add_libfp4(
                t, (contender){.format = *f, .activations = FP4_ACT_INT8_FAST, .in_place = true});
    }
}

/* ggml runs its tiled kernels only on weights that are not repacked, so both ways are timed. */
static void add_ggml(table *t, const char *type)
{
    add_row(t, (contender){.kind = &ggml_kind, .type = type, .in_place = true}, "ggml %s", type);
    add_row(t, (contender){.kind = &ggml_kind, .type = type}, "ggml %s repacked", type);
}

static void add_four_bit_peers(table *t)
{
    const size_t first = t->row_count;

    for (size_t i = 0; i < COUNT_OF(ggml_types); i++)
        add_ggml(t, ggml_types[i]);
    for (size_t i = 0; i < COUNT_OF(ik_types); i++)
        add_row(t, (contender){.kind = &ik_kind, .type = ik_types[i]}, "ik %s", ik_types[i]);
    for (size_t size = 32; size <= 128; size *= 4)
        add_row(t, (contender){.kind = &onnxruntime_kind, .block_size = size},
                "ORT MatMulNBits %zu", size);
    for (size_t i = first; i < t->row_count; i++)
        t->rows[i].contender.must_qualify = true;
}

static void add_sgemm(table *t)
{
    add_row(t, (contender){.kind = &openblas_kind}, "OpenBLAS sgemm");
}

static void add_bandwidth(table *t)
{
    for (size_t streams = 1; streams <= MAX_STREAMS; streams++)
        add_row(t, (contender){.kind = &read_kind, .only_m = 1, .streams = streams},
                "read %zu-stream GB/s", streams);
}

static const layer square = {.rows = 4096, .cols = 4096};

static void add_main_table(void)
{
    table *t = add_table("4096x4096", "GFLOP/s", square, 12, (size_t[]){1, 2, 4, 8, 32, 256, 0});

    add_formats(t, fp4_formats, FAST | INT8 | FLOAT | IN_PLACE);
    add_formats(t, (fp4_format[]){FP4_NVINT4, FP4_IF4, 0}, FAST | INT8 | FLOAT);
    add_four_bit_peers(t);
    add_sgemm(t);
    add_row(t, (contender){.kind = &peak_kind, .only_m = 256}, "int8 peak");
    add_bandwidth(t);
}

static void add_batch_table(void)
{
    table *t = add_table("batches", "GFLOP/s", square, 20, (size_t[]){0});

    for (size_t m = 2; m <= 32; m++)
        add_column(t, m, 1);
    add_formats(t, fp4_formats, FAST | INT8 | FLOAT);
}

static void add_format_table(void)
{
    table *t = add_table("formats", "GFLOP/s", square, 8, (size_t[]){1, 128, 0});

    add_formats(t, wide_formats, FAST | FLOAT);
    add_formats(t, lookup_formats, FAST | FLOAT);
    add_libfp4(t, (contender){.format = BF16_WEIGHTS, .activations = FP4_ACT_FLOAT});
    add_ggml(t, "Q8_0");
    add_ggml(t, "bf16");
    add_sgemm(t);
    add_bandwidth(t);
}

static void add_quantizer(table *t, fp4_format format, fp4_backend backend)
{
    const contender c = {.kind = &quantizer_kind, .format = format, .backend = backend};

    if (backend == FP4_BACKEND_AUTO)
        add_row(t, c, "%s", name_of(format));
    else
        add_row(t, c, "%s %s", name_of(format), fp4_backend_name(backend));
}

static void add_quantizer_table(void)
{
    table *t = add_table("quantizers", "G values/s from float32", square, 8, (size_t[]){1, 0});

    add_quantizer(t, FP4_NVFP4, FP4_BACKEND_AUTO);
    for (const fp4_format *f = wide_formats; *f; f++)
        add_quantizer(t, *f, FP4_BACKEND_AUTO);
    for (const fp4_format *f = fp4_formats; *f; f++) {
        add_quantizer(t, *f, FP4_BACKEND_PORTABLE);
        add_quantizer(t, *f, FP4_BACKEND_SCALAR);
    }
}

static void add_portable_table(void)
{
    table *t = add_table("plain-c", "GFLOP/s", square, 6, (size_t[]){1, 32, 0});

    for (const fp4_format *f = fp4_formats; *f; f++) {
        contender c = {.format = *f, .activations = FP4_ACT_INT8_FAST};

        for (int mode = 0; mode < 2; mode++) {
            c.backend = FP4_BACKEND_PORTABLE;
            add_libfp4(t, c);
            c.backend = FP4_BACKEND_SCALAR;
            add_libfp4(t, c);
            c.activations = FP4_ACT_INT8;
        }
    }
}

static void add_thread_table(const char *name, const char *title, layer shape)
{
    table *t = add_table(name, title, shape, 24, (size_t[]){0});

    for (size_t m = 1; m <= 64; m *= 8) {
        add_column(t, m, 1);
        add_column(t, m, 2);
    }
    add_formats(t, fp4_formats, FAST);
    if (!shape.is_cached) /* a second thread can gain no more than memory allows */
        add_bandwidth(t);
}

static void add_untuned_table(const char *name, size_t rows, size_t cols)
{
    table *t = add_table(name, "GFLOP/s", (layer){.rows = rows, .cols = cols}, 4,
                         (size_t[]){1, 8, 256, 0});

    add_formats(t, fp4_formats, FAST | INT8 | FLOAT);
    add_four_bit_peers(t);
    add_sgemm(t);
}

void build_tables(void)
{
    add_main_table();
    add_batch_table();
    add_format_table();
    add_quantizer_table();
    add_portable_table();
    add_thread_table("small-layer", "GFLOP/s in cache", (layer){576, 1536, .is_cached = true});
    add_thread_table("experts", "GFLOP/s, 8 of 64 experts", (layer){512, 2048, .is_mixture = true});
    add_untuned_table("5760x2880", 5760, 2880);
    add_untuned_table("4096x4097", 4096, 4097);
    add_untuned_table("2048x7168", 2048, 7168);
    add_untuned_table("7168x2048", 7168, 2048);
}
