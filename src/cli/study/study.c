#include "study.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROBERTA_VALUES 84934656

void claim(study *s, double published, double tolerance, double measured, const char *name, ...)
{
    text words;
    va_list arguments;

    va_start(arguments, name);
    vsnprintf(words.chars, sizeof words.chars, name, arguments);
    va_end(arguments);
    json_array_append_new(
        s->claims,
        checked(json_pack("{s:s, s:s, s:f, s:o, s:f, s:b}", "section", s->section, "name",
                          words.chars, "published", published, "measured", json_figure(measured),
                          "tolerance", tolerance, "ok", fabs(measured - published) <= tolerance)));
}

void add_point(study *s, const char *curve, json_t *point)
{
    if (!json_object_get(s->curves, curve))
        json_object_set_new(s->curves, curve, checked(json_array()));
    json_array_append_new(json_object_get(s->curves, curve), checked(point));
}

typedef struct pooling {
    data_set set;
    fp4_format format;
    const fp4_quantize_options *options;
    fp4_error_stats of_each[ROBERTA_MATRICES];
} pooling;

static void measure_matrix(void *job, size_t index)
{
    pooling *p = job;

    p->of_each[index] = errors_of(p->set.matrices[index], p->format, p->options);
}

fp4_error_stats pooled_errors(const study *s, data_set set, fp4_format format,
                              const fp4_quantize_options *options)
{
    pooling p = {set, format, .options = options};
    fp4_error_stats pool = {.sqnr_db = (double)NAN};

    s->threads.run(s->threads.pool, measure_matrix, &p, set.count);
    for (size_t i = 0; i < set.count; i++)
        fp4_pool_errors(&pool, &p.of_each[i]);
    return pool;
}

double sqnr_of(const study *s, int set, fp4_format format)
{
    return pooled_errors(s, s->sets[set], format, NULL).sqnr_db;
}

static bool load_roberta(data_set *set, const char *path)
{
    fp4_model *model = open_model(path);
    size_t values = 0;

    if (!model)
        return false;
    for (const fp4_entry *e;
         set->count < ROBERTA_MATRICES && (e = fp4_model_entry(model, set->count));) {
        if (!e->has_dtype || e->rank != 2 || e->bytes == 0 ||
            e->rows * e->cols > ROBERTA_VALUES - values)
            break;

        const matrix m = set->matrices[set->count++] = new_matrix(e->rows, e->cols);
        check(fp4_rotate(m.values, e->data, e->dtype, m.rows, m.cols, (fp4_rotation){0}, NULL));
        values += count_of(m);
    }

    const bool is_roberta = values == ROBERTA_VALUES && fp4_model_count(model) == ROBERTA_MATRICES;
    if (!is_roberta)
        complain(
            "%s is not the study's set of %d RoBERTa matrices; for other weights, use fp4 compare",
            path, ROBERTA_MATRICES);
    fp4_model_close(model);
    return is_roberta;
}

static double number_in(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);

    return json_is_number(value) ? json_number_value(value) : (double)NAN;
}

static void print_claims(const json_t *claims, size_t failures)
{
    const char *last_section = "";

    for (size_t i = 0; i < json_array_size(claims); i++) {
        const json_t *c = json_array_get(claims, i);
        const char *section = json_string_value(json_object_get(c, "section"));

        if (strcmp(section, last_section) != 0)
            printf("%s%-49s %9s %9s %9s\n", i ? "\n" : "", section, "published", "measured",
                   "tolerance");
        last_section = section;
        printf("  %-47s %9.6g %9.5g %9.2g%s\n", json_string_value(json_object_get(c, "name")),
               number_in(c, "published"), number_in(c, "measured"), number_in(c, "tolerance"),
               json_is_true(json_object_get(c, "ok")) ? "" : "  OUT OF TOLERANCE");
    }
    printf("\n%zu of %zu figures reproduce.\n", json_array_size(claims) - failures,
           json_array_size(claims));
}

/* Returns how many figures fail. */
static size_t conduct(study *s, bool in_json)
{
    static void (*const parts[])(study *) = {study_formats,   study_sawtooth, study_maxima,
                                             study_rotations, study_windows,  study_fp8,
                                             study_arithmetic};
    size_t failures = 0;

    for (size_t i = 0; i < COUNT_OF(parts); i++)
        parts[i](s);
    for (size_t i = 0; i < json_array_size(s->claims); i++)
        failures += json_is_false(json_object_get(json_array_get(s->claims, i), "ok"));
    if (!in_json) {
        print_claims(s->claims, failures);
        return failures;
    }
    print_json_start(
        json_pack("{s:I, s:O}", "failures", (json_int_t)failures, "curves", s->curves));
    print_json_list("claims");
    for (size_t i = 0; i < json_array_size(s->claims); i++)
        print_json_element(json_incref(json_array_get(s->claims, i)));
    print_json_end();
    return failures;
}

static int run_study(const request *r)
{
    matrix gaussian = gaussian_matrix(SAMPLE_ROWS, SAMPLE_COLS, 1);
    matrix proxy = proxy_matrix();
    matrix roberta[ROBERTA_MATRICES];
    study s = {{{"Gaussian", &gaussian, 1}, {"proxy", &proxy, 1}, {"RoBERTa", roberta, 0}},
               start_threads(r),
               .claims = checked(json_array()),
               .curves = checked(json_object())};
    const bool has_passed =
        (!r->in || load_roberta(&s.sets[ROBERTA], r->in)) && conduct(&s, r->json) == 0;

    for (int set = 0; set < SET_COUNT; set++)
        for (size_t i = 0; i < s.sets[set].count; i++)
            free(s.sets[set].matrices[i].values);
    json_decref(s.claims);
    json_decref(s.curves);
    return has_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

const command study_command = {
    .name = "study",
    .summary = "recompute the published figures about FP4",
    .operands = "[ROBERTA]",
    .options = OPTIONS(OPTION_THREADS),
    .description = "Recompute, with this library, each published figure about FP4 that needs no\n"
                   "model, and print the two side by side. The exit status is 1 if any is out of\n"
                   "tolerance. ROBERTA is the file of weights that docs/choosing.md describes; it\n"
                   "adds the figures for those.\n",
    .examples = "  fp4 study\n"
                "  fp4 study roberta.safetensors --json > study.json\n",
    .run = run_study,
};
