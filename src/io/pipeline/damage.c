#include "io/pipeline/damage.h"

#include "format/table.h"

#include <stdlib.h>

/* If half of all blocks are too small, the sample's lower quartile misses that once in 50,000. */
#define SAMPLES       ((size_t)63)
#define SAMPLE_VALUES ((size_t)16)

#define NEGLIGIBLE      0x1p-100F /* a matrix whose values are all smaller may as well be zero */
#define DESTROYED_SHARE 0.5       /* of the blocks that are not all zeros */

bool fp4_has_narrow_range(fp4_format format)
{
    const fp4_format_row *row = fp4_format_find(format);

    if (!row->scale_type)
        return row->info.has_tensor_scale;
    return format == FP4_INT8_G32 ||
           (row->info.scale_bytes == 1 && row->method != FP4_METHOD_POWER_OF_TWO);
}

static int by_value(const void *first, const void *second)
{
    return FP4_ORDER(*(const float *)first, *(const float *)second);
}

fp4_status fp4_sample_typical_amax(float *typical, const fp4_model_tensor *tensor, size_t expert,
                                   fp4_io_error *error)
{
    const fp4_entry *entry = &tensor->entry;
    const size_t cols = fp4_min_size(entry->cols, SAMPLE_VALUES);
    uint64_t hash = FP4_EMPTY_HASH;
    float maxima[SAMPLES] = {0};

    for (size_t i = 0; i < SAMPLES; i++) {
        fp4_floats floats;

        /* Rows are spread evenly. Columns are scattered, since outliers keep to a few of them. */
        fp4_hash(&hash, &(uint8_t){(uint8_t)i}, 1);
        const size_t row = (size_t)((2 * i + 1) * (uint64_t)entry->rows / (2 * SAMPLES));
        const size_t col = (size_t)(hash >> 24) % (entry->cols / cols) * cols;
        const fp4_status status =
            fp4_load_floats(&floats, tensor, (fp4_region){expert, row, 1, col, cols},
                            (fp4_float_request){FP4_F32, true, error});

        /* The full pass reports NaN and Inf. */
        if (status == FP4_OK)
            (void)fp4_measure_amax(&maxima[i], floats.values, floats.dtype, 1, cols, NULL);
        free(floats.allocation);
        FP4_TRY(status);
    }
    qsort(maxima, SAMPLES, sizeof *maxima, by_value);
    *typical = maxima[SAMPLES / 4];
    return FP4_OK;
}

/* The narrow formats that have no block scale store E4M3 values. */
static const fp4_minifloat *limiting_type(const fp4_format_row *format)
{
    return format->scale_type ? format->scale_type : &fp4_minifloats[FP4_E4M3];
}

/* The largest magnitude that the matrix can hold. */
static float top_of_range(fp4_encoding encoding, const fp4_job *job, size_t expert)
{
    const fp4_format_row *format = fp4_format_find(encoding.format);
    const fp4_minifloat *type = limiting_type(format);

    if (encoding.has_tensor_scale)
        return fp4_job_measure(job, expert);
    return fp4_minifloat_decode(type, type->max_code) *
           (format->scale_type ? fp4_grid_max(format->grid) : 1);
}

bool fp4_is_at_risk(fp4_encoding encoding, const fp4_job *job, size_t expert)
{
    if (!fp4_has_narrow_range(encoding.format) || job->measures[expert] < NEGLIGIBLE)
        return false;

    /*
     * A block loses little while its scale is at least 3 times the least that can be stored.
     * Without block scales, its largest value must be 24 times the least element.
     */
    const fp4_format_row *row = fp4_format_find(encoding.format);
    const fp4_minifloat *type = limiting_type(row);
    const float least_safe = fp4_minifloat_decode(type, 1) * (row->scale_type ? 3.0F : 24.0F);
    const float top = top_of_range(encoding, job, expert);

    return job->measures[expert] > top ||
           job->typical[expert] < top * (least_safe / fp4_minifloat_decode(type, type->max_code));
}

static double damaged_share(const fp4_error_stats *stats)
{
    const size_t blocks = stats->blocks - stats->zero_blocks;

    return blocks ? (double)stats->damaged_blocks / (double)blocks : 0;
}

/*
 * An outlier holds nearly all of its own weight's energy, so there only the blocks show the loss.
 */
bool fp4_is_destroyed(const fp4_error_stats *stats, fp4_format format)
{
    return stats->error_energy > stats->signal_energy * fp4_damage_ratio(fp4_format_find(format)) ||
           damaged_share(stats) > DESTROYED_SHARE;
}

static void describe_cause(char *text, size_t size, fp4_encoding encoding, const fp4_job *job,
                           size_t expert)
{
    const float top = top_of_range(encoding, job, expert);
    const fp4_job *culprit = job;

    if (!encoding.has_tensor_scale) {
        const bool overflows = job->measures[expert] > top;
        snprintf(text, size, "it gets no tensor scale, and its values are too %s for that (%g)",
                 overflows ? "large" : "small",
                 (double)(overflows ? job->measures : job->typical)[expert]);
        return;
    }
    while (!culprit->measures || culprit->measures[expert] < top)
        culprit = culprit->fused;
    snprintf(text, size,
             "a quarter of its blocks stay under %.2g, but the scale above them must reach %g%s%s",
             (double)job->typical[expert], (double)top,
             culprit == job ? "" : ", for a value in the fused weight ",
             culprit == job ? "" : culprit->weight->name);
}

fp4_status fp4_refuse_destroyed(const fp4_plan *plan, const fp4_job *job, size_t expert,
                                const fp4_error_stats *stats)
{
    const char *name = fp4_whole_tensor(job->tensor)->entry.name;
    const bool is_fused = job->fused != job;
    const size_t length = is_fused && fp4_parent_length(name) > 0 ? fp4_parent_length(name) - 1
                                                                  : fp4_module_length(name);
    char cause[sizeof(fp4_name) + 256];
    char which[32] = "";

    describe_cause(cause, sizeof cause, fp4_job_encoding(plan, job), job, expert);
    if (fp4_whole_tensor(job->tensor)->entry.experts > 1)
        snprintf(which, sizeof which, "expert %zu of ", job->tensor->first_expert + expert);
    return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                    "%s would destroy %s%s (%.0f%% of its blocks are damaged): %s; leave it in "
                    "floats with --exclude '%.*s', or choose mxfp4, whose scales have no such "
                    "limit%s",
                    fp4_format_describe(job->weight->format)->name, which, name,
                    100 * damaged_share(stats), cause, (int)length, name,
                    plan->options.parts > 1 ? "; then all parts must start again" : "");
}
