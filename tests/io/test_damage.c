/* A weight that its format would destroy is refused, and comparing says so beforehand. */
#include "support/models.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SIDE   ((size_t)128)
#define VALUES (SIDE * SIDE)
#define Q      "attn.q_proj.weight"
#define K      "attn.k_proj.weight"

typedef struct forecast {
    double sqnr_of_q;
    size_t refused;
    size_t left_alone;
} forecast;

static void note_error(void *context, const fp4_entry *entry, const fp4_error_stats *stats)
{
    if (strcmp(entry->name, Q) == 0)
        ((forecast *)context)->sqnr_of_q = stats->sqnr_db;
}

static void note_outcome(void *context, const fp4_entry *entry, size_t index, fp4_outcome outcome)
{
    (void)entry, (void)index;
    ((forecast *)context)->refused += outcome == FP4_OUTCOME_REFUSED;
    ((forecast *)context)->left_alone += outcome == FP4_OUTCOME_LEFT_ALONE;
}

static forecast predict(fp4_candidate candidate)
{
    fp4_model *model = open_ok("in");
    forecast f = {0};
    const fp4_model_options options = {.observer = {.context = &f, .predicted = note_outcome}};

    assert_io_ok(fp4_model_compare(note_error, model, &candidate, 1, &options, &io_error));
    fp4_model_close(model);
    return f;
}

static fp4_status run(fp4_candidate how)
{
    return quantize("in", "out", how.format, how.layout,
                    &(fp4_model_options){.scale_rule = how.scale_rule, .overwrite = true});
}

/* Gaussian values of deviation 0.02 * factor, and one outlier in k unless that is 0. */
static float *write_weights(float factor, float outlier)
{
    float *q = default_values(Q, VALUES);
    float *k = default_values(K, VALUES);

    for (size_t i = 0; i < VALUES; i++)
        q[i] *= factor, k[i] *= factor;
    k[SIDE + 3] = outlier != 0 ? outlier : k[0];
    write_safetensors("in",
                      (array[]){{Q, "F32", {SIDE, SIDE}, q}, {K, "F32", {SIDE, SIDE}, k}, {0}});
    free(k);
    return q;
}

static double written_sqnr(const float *original)
{
    fp4_model *model = open_ok("out");
    float *decoded = decode(model, Q);
    double signal = 0;
    double noise = 0;

    for (size_t i = 0; i < VALUES; i++) {
        signal += pow((double)original[i], 2);
        noise += pow((double)original[i] - (double)decoded[i], 2);
    }
    free(decoded);
    fp4_model_close(model);
    return 10 * log10(signal / noise);
}

/* Returns whether the model was written. */
static bool assert_sound_or_refused(fp4_candidate how, float factor, float outlier)
{
    float *q = write_weights(factor, outlier);
    const forecast f = predict(how);
    const bool is_written = run(how) == FP4_OK;

    assert_int_equal(is_written, f.refused == 0);
    if (is_written) {
        assert_true(fabs(written_sqnr(q) - f.sqnr_of_q) < 1e-3);
        assert_true(f.sqnr_of_q > (fp4_format_describe(how.format)->element_bits == 3 ? 9 : 15));
    } else {
        assert_matches(io_error.message, "would destroy*--exclude");
    }
    free(q);
    return is_written;
}

TEST(no_format_writes_a_weight_that_an_outlier_destroys)
{
    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        const fp4_candidate how = {.format = format};

        assert_true(assert_sound_or_refused(how, 1, 0));
        assert_true(assert_sound_or_refused(how, 1, 100));
        for (int exponent = 10; exponent <= 19; exponent += format == FP4_NVFP4 ? 1 : 3)
            assert_sound_or_refused(how, 1, ldexpf(1, exponent));
    }
    assert_true(assert_sound_or_refused((fp4_candidate){.format = FP4_MXFP4}, 1, 1e30F));
}

TEST(the_refusal_names_the_outlier)
{
    const fp4_candidate how = {.format = FP4_NVFP4, .scale_rule = FP4_SCALE_SEARCH};

    free(write_weights(1, 6e4F));
    assert_refused(run(how), FP4_ERROR_BAD_REQUEST,
                   "destroy " Q "*60000*fused weight " K "*--exclude 'attn'");
    assert_shell("test ! -e out");
    assert_int_equal(predict(how).refused, 2);

    /* The outlier gives its own weight a high SQNR, though the rest of that is lost too. */
    assert_refused(quantize("in", "out", FP4_NVFP4, FP4_LAYOUT_LIBFP4,
                            &(fp4_model_options){.selection.include = (const char *[]){K, NULL}}),
                   FP4_ERROR_BAD_REQUEST, "destroy " K);
}

TEST(a_weight_that_loses_most_of_its_rows_is_refused)
{
    float *values = default_values(Q, VALUES);

    for (size_t i = VALUES * 5 / 8; i < VALUES; i++)
        values[i] *= 1000;
    values[VALUES - 1] = 1e6F;
    write_safetensors("in", (array[]){{Q, "F32", {SIDE, SIDE}, values}, {0}});
    assert_refused(run((fp4_candidate){.format = FP4_NVFP4}), FP4_ERROR_BAD_REQUEST, "destroy " Q);
    free(values);
}

TEST(without_a_tensor_scale_both_ends_of_the_range_count)
{
    const fp4_candidate how = {FP4_NVFP4, FP4_SCALE_SEARCH, FP4_LAYOUT_MLX};

    assert_true(assert_sound_or_refused(how, 1, 0));
    assert_false(assert_sound_or_refused(how, 0.02F, 0));
    assert_matches(io_error.message, "no tensor scale*too small");
    assert_false(assert_sound_or_refused(how, 1, 1e4F));
    assert_matches(io_error.message, "no tensor scale*too large");
    assert_true(assert_sound_or_refused((fp4_candidate){.format = FP4_NVFP4}, 1e-20F, 0));
}

TEST(one_destroyed_expert_is_found_but_zeros_are_no_damage)
{
    static const char name[] = "mlp.experts.up_proj.weight";
    const fp4_candidate how = {.format = FP4_NVFP4, .layout = FP4_LAYOUT_LIBFP4};
    float *values = default_values(name, 8 * VALUES);
    const array arrays[] = {{name, "F32", {8, SIDE, SIDE}, values}, {0}};

    memset(values + SIDE, 0, (2 * VALUES - SIDE) * sizeof *values);
    write_safetensors("in", arrays);
    assert_io_ok(run(how));
    values[5 * VALUES] = 1e6F;
    write_safetensors("in", arrays);
    assert_refused(run(how), FP4_ERROR_BAD_REQUEST, "destroy expert 5 of");
    assert_int_equal(predict(how).refused, 1);
    free(values);
}

TEST(comparing_tells_what_would_be_left_in_floats)
{
    write_safetensors("in", (array[]){{Q, "F32", {4, 48}, NULL}, {K, "F32", {4, 64}, NULL}, {0}});
    assert_int_equal(predict((fp4_candidate){.format = FP4_MXFP4}).left_alone, 1);
    assert_int_equal(predict((fp4_candidate){.format = FP4_NVFP4}).left_alone, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(no_format_writes_a_weight_that_an_outlier_destroys),
        scratch_test(the_refusal_names_the_outlier),
        scratch_test(a_weight_that_loses_most_of_its_rows_is_refused),
        scratch_test(without_a_tensor_scale_both_ends_of_the_range_count),
        scratch_test(one_destroyed_expert_is_found_but_zeros_are_no_damage),
        scratch_test(comparing_tells_what_would_be_left_in_floats),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
