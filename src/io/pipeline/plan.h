/* What a pass over a model does to each tensor. */
#ifndef FP4_IO_PIPELINE_PLAN_H
#define FP4_IO_PIPELINE_PLAN_H

#include <fp4/io/rewrite.h>

#include "io/container/header.h"
#include "io/model/region.h"
#include "io/util/note.h"

#define FP4_ORDER(a, b) (((a) > (b)) - ((a) < (b))) /* for qsort() */

typedef enum fp4_action {
    FP4_COPY,
    FP4_DROP,
    FP4_QUANTIZE,
    FP4_DEQUANTIZE,
    FP4_CONVERT
} fp4_action;

#define FP4_PHASE_RULES 2 /* standard, and search */

typedef struct fp4_job {
    const fp4_item *item;
    const char *name; /* in the output */
    fp4_action action;
    fp4_format format;     /* in the output; 0 unless it is quantized there */
    fp4_rotation rotation; /* likewise */
    /* Arrays of the statistics' files, or NULL. `importance` may be a Hessian. */
    const fp4_array *importance;
    const fp4_array *hessian;
    const fp4_array *input_amax;
    /*
     * For each expert, what the tensor scale is made from: the largest magnitude when quantizing,
     * the least scale that will do when converting. NULL if it needs none.
     */
    float *measures;
    float *typical;                   /* likewise, when quantizing: see fp4_sample_typical_amax() */
    float (*phases)[FP4_PHASE_RULES]; /* for each expert, if the plan wants any */
    bool is_measured;
    bool is_unscaled;      /* its reader would apply no tensor scale, so that is 1 and not stored */
    struct fp4_job *fused; /* the next in a ring of those that share their tensor scale */
    uint64_t offsets[FP4_PART_COUNT];
} fp4_job;

typedef struct fp4_plan {
    const fp4_model *model;
    fp4_model_options options;
    fp4_io_error *error;
    fp4_arena arena;
    fp4_store imatrix;     /* empty, unless quantizing with one */
    fp4_store calibration; /* likewise */
    fp4_job *jobs;         /* one for each item, in the same order */
    fp4_job **in_files;    /* the same, in the order of the model's files and bytes */
    size_t count;
    fp4_layout layout; /* of the output; none if dequantizing */
    fp4_dtype dtype;   /* only if dequantizing */
    fp4_format format; /* only if quantizing */
    bool takes_only_stacks;
    bool keeps_config;
    bool has_tiles;
    bool wants_phase[FP4_PHASE_RULES];
    double bytes_to_read; /* for progress */
    double bytes_read;
} fp4_plan;

/* Starts with a job that copies each tensor. End the plan in any case. */
fp4_status fp4_plan_begin(fp4_plan *plan, const fp4_model *model, const fp4_model_options *options,
                          fp4_io_error *error);

/* Returns `status`, with a message. */
fp4_status fp4_plan_end(fp4_plan *plan, fp4_status status);

/* Checks a way to quantize, and prepares the plan for it. */
fp4_status fp4_plan_expect(fp4_plan *plan, fp4_candidate how);

/* The options for quantizing a region of a job that has been measured, but for the stride. */
fp4_quantize_options fp4_job_options(const fp4_plan *plan, const fp4_job *job, fp4_region region);

/* Gives the job its `measures`, `typical` and `phases`. */
fp4_status fp4_plan_measure(fp4_plan *plan, fp4_job *job);

/* Joins the measured jobs that runtimes fuse, such as a layer's q, k and v. */
fp4_status fp4_plan_fuse(fp4_plan *plan);

/* The largest measure in the job's ring; 0 if it has none. */
float fp4_job_measure(const fp4_job *job, size_t expert);

/* Tells the observer. */
void fp4_plan_decided(const fp4_plan *plan, const fp4_job *job, const char *skipped);
#define fp4_plan_note(plan, ...) fp4_note(&(plan)->options.observer, __VA_ARGS__)

/* Sets the plan's format and layout. FP4_LAYOUT_NONE picks the usual one. */
void fp4_plan_aim(fp4_plan *plan, fp4_format format, fp4_layout layout);

/* Whether the plan's layout can go into the model's kind of file. */
fp4_status fp4_plan_check_layout(const fp4_plan *plan);

/* Why the plan's layout cannot hold an entry in this format; NULL if it can. */
const char *fp4_plan_misfit(const fp4_plan *plan, const fp4_entry *entry, fp4_format format);

/* Whether programs that read the plan's layout would apply this weight's tensor scale. */
bool fp4_reader_applies_scale(const fp4_plan *plan, const fp4_entry *entry);

/* Notes it if the layout's usual reader will not load the output. */
void fp4_plan_warn_of_readers(const fp4_plan *plan);

/*
 * Marks the jobs that options.selection picks with FP4_QUANTIZE, unless `obstacle` has a reason
 * against one. `by_name` tells it whether the user asked for that tensor through `also`.
 */
typedef const char *fp4_obstacle(const fp4_plan *plan, const fp4_job *job, bool by_name);
fp4_status fp4_plan_select(fp4_plan *plan, fp4_obstacle *obstacle);

/* Why an aimed plan leaves a selected weight in floats; NULL if it does not. */
const char *fp4_quantizing_obstacle(const fp4_plan *plan, const fp4_job *job, bool by_name);
bool fp4_is_selected_by_name(const fp4_plan *plan, const fp4_entry *entry);

/* The arrays that a job writes. */
bool fp4_job_writes(const fp4_plan *plan, const fp4_job *job, fp4_part part);
fp4_status fp4_job_outputs(const fp4_plan *plan, fp4_job *job, fp4_output_visit *visit,
                           void *context);

fp4_status fp4_plan_check_names(const fp4_plan *plan);

/* Carries the plan out. */
fp4_status fp4_plan_write(fp4_written *written, const char *path, fp4_plan *plan);

#endif
