/*
 * What a pass over a model does. A plan is made in three steps:
 *
 * 1. A choice for each of the model's tensors gives it a format, or none.
 * 2. The choices become the checkpoint's weights, and the jobs that compute those. A job has one
 *    source and one weight, but experts may be split into many weights or stacked into one.
 * 3. The layout judges which programs would load that checkpoint. If that will not do, the first
 *    two steps are made again for another layout.
 */
#ifndef FP4_IO_PIPELINE_PLAN_H
#define FP4_IO_PIPELINE_PLAN_H

#include "io/layout/layout.h"
#include "io/load/region.h"
#include "io/util/note.h"

#define FP4_ORDER(a, b) (((a) > (b)) - ((a) < (b))) /* for qsort() */

typedef enum fp4_action {
    FP4_COPY,
    FP4_DROP,
    FP4_QUANTIZE,
    FP4_DEQUANTIZE, /* writes floats, from any source */
    FP4_CONVERT     /* keeps the values of a quantized source */
} fp4_action;

typedef struct fp4_choice {
    fp4_action action;
    fp4_format format;   /* in the output; 0 unless it is quantized there */
    const char *reason;  /* for that format, or for having none */
    bool is_skipped;     /* it is not among those that the call is for */
    uint64_t bytes;      /* in the output */
    const char *pattern; /* the option that gave it this format, if one changed it; or NULL */
    const fp4_entry *fused_with; /* as in fp4_decision */
} fp4_choice;

#define FP4_PHASE_RULES 2 /* standard, and search */

typedef struct fp4_job {
    struct fp4_job *next;
    size_t number;
    const fp4_model_tensor *tensor; /* the source, or a view of it */
    const fp4_model_tensor
        *replacement; /* NULL, or the like view of a tensor to write in its place */
    fp4_weight *weight;
    size_t first_expert; /* where the tensor lies within the weight */
    size_t first_row;
    fp4_action action;
    bool is_measured;
    /* Arrays of the statistics' files, or NULL. `importance` may be a Hessian. */
    const fp4_array *importance;
    const fp4_array *hessian;
    const fp4_array *input_amax;
    const fp4_array
        *own_scale; /* the model's factor for each expert, which joins the tensor scale */
    /*
     * For each expert, what the tensor scale is made from: the largest magnitude when quantizing,
     * the least scale that will do when converting. NULL if it needs none.
     */
    float *measures;
    float *typical;                   /* likewise, when quantizing: see fp4_sample_typical_amax() */
    float (*phases)[FP4_PHASE_RULES]; /* for each expert, if the plan wants any */
    struct fp4_job *fused; /* the next in a ring of those that share their tensor scale */
} fp4_job;

typedef struct fp4_plan {
    const fp4_model *model;
    fp4_model_options options;
    fp4_io_error *error;
    bool packs;            /* the output has quantized weights */
    bool quantizes;        /* some of those are made anew */
    fp4_format format;     /* that the call asks for, if any */
    fp4_dtype dtype;       /* of the weights that are written as floats */
    fp4_store imatrix;     /* empty, unless quantizing with one */
    fp4_store calibration; /* likewise */
    bool has_2d_blocks;
    bool wants_phase[FP4_PHASE_RULES];

    /* These are made anew for each layout that is tried. */
    fp4_arena arena;
    fp4_checkpoint checkpoint;
    fp4_choice *choices; /* one for each of the model's tensors, in the same order */
    fp4_job *jobs;
    fp4_job **in_files; /* the same, in the order of the output's files and weights */
    size_t count;       /* of jobs */
    bool keeps_config;

    double bytes_to_read; /* for progress */
    double bytes_read;
} fp4_plan;

/* End the plan in any case. */
fp4_status fp4_plan_begin(fp4_plan *plan, const fp4_model *model, const fp4_model_options *options,
                          fp4_io_error *error);

/* Returns `status`, with a message. */
fp4_status fp4_plan_end(fp4_plan *plan, fp4_status status);

/* Starts again for a layout, with the choice to copy each tensor. */
fp4_status fp4_plan_aim(fp4_plan *plan, const fp4_layout_class *layout, fp4_reader conventions);

static inline fp4_choice *fp4_choice_of(const fp4_plan *plan, const fp4_entry *entry)
{
    return &plan->choices[fp4_whole_tensor(fp4_tensor_of(entry)) - plan->model->tensors];
}

static inline const fp4_file *fp4_job_file(const fp4_job *job)
{
    return fp4_file_of(fp4_tensor_of(job->weight->source));
}

/* Whether it rewrites MXFP4 as NVFP4, under a tensor scale that it must find. */
static inline bool fp4_job_widens(const fp4_job *job)
{
    return job->action == FP4_CONVERT && job->tensor->entry.format == FP4_MXFP4 &&
           job->weight->has_tensor_scale;
}

/* Checks a way to quantize, and prepares the plan for it. */
fp4_status fp4_plan_expect(fp4_plan *plan, fp4_format format, fp4_scale_rule rule);

/*
 * Whether it is an 8-bit format beside the call's own. That takes the standard rule, and no
 * statistics.
 */
bool fp4_is_side_format(const fp4_plan *plan, fp4_format format);

/* How a job's values become codes, apart from any statistics. */
typedef struct fp4_encoding {
    fp4_format format;
    fp4_scale_rule scale_rule;
    bool has_tensor_scale;
    bool inverts_scale; /* the layout stores the tensor scale's reciprocal */
} fp4_encoding;

fp4_encoding fp4_job_encoding(const fp4_plan *plan, const fp4_job *job);

/* The options for quantizing a region of a job that has been measured, but for the stride. */
fp4_quantize_options fp4_job_options(fp4_encoding encoding, const fp4_job *job, fp4_region region);

/* Gives the job its `measures`, `typical` and `phases`. */
fp4_status fp4_plan_measure(fp4_plan *plan, fp4_job *job);

/* The largest measure in the job's ring; 0 if it has none. */
float fp4_job_measure(const fp4_job *job, size_t expert);

/* Whether readers of the plan's layout would apply a tensor scale to the entry in this format. */
bool fp4_plan_applies_scale(const fp4_plan *plan, const fp4_entry *entry, fp4_format format);

/* Why the plan's layout cannot hold an entry in this format; NULL if it can. */
const char *fp4_plan_skip_reason(const fp4_plan *plan, const fp4_entry *entry, fp4_format format);

/* Fails if the model has a tensor or a setting that a new config would lose the meaning of. */
fp4_status fp4_plan_check_understood(const fp4_plan *plan);

/* Tells the observer of each choice. */
void fp4_plan_report(const fp4_plan *plan);
#define fp4_plan_note(plan, ...) fp4_note(&(plan)->options.observer, __VA_ARGS__)

/* select.c. Chooses each tensor's format as the options say, whatever the layout can hold. */
fp4_status fp4_plan_select(fp4_plan *plan);

/* Notes each pattern of `also` and `mix` that has no effect on the finished plan. */
void fp4_note_idle_patterns(const fp4_plan *plan);

bool fp4_is_excluded(const fp4_plan *plan, const fp4_entry *entry);

/* Fails, with an example, if no tensor is left to quantize. */
fp4_status fp4_plan_check_selected(const fp4_plan *plan);

/* groups.c. Gives one format, or none, to all the tensors that readers take together. */
fp4_status fp4_plan_unify(fp4_plan *plan);
extern const char fp4_fused_with_floats[];

/* Joins the jobs whose weights readers fuse into rings. */
fp4_status fp4_plan_fuse(fp4_plan *plan);

/* jobs.c. Makes the weights and their jobs from the choices. */
fp4_status fp4_plan_jobs(fp4_plan *plan);

/*
 * readers.c. Makes the plan by `choose` and the steps after it, for a layout that suits its
 * readers.
 */
typedef fp4_status fp4_chooser(fp4_plan *plan);
fp4_status fp4_plan_for_readers(fp4_plan *plan, fp4_layout layout, fp4_chooser *choose);

/* A bit for each program that loads the output, as in fp4_written. */
unsigned fp4_plan_readers(const fp4_plan *plan);

/* quantize.c. The chooser of fp4_model_quantize(). */
fp4_status fp4_choose_formats(fp4_plan *plan);

/* Fails if the model is quantized in some way that cannot be decoded. */
fp4_status fp4_check_quantizable(const fp4_plan *plan);

/* Fails if a weight has under 8 bits, since quantizing it again would add error to error. */
fp4_status fp4_check_source(const fp4_plan *plan, const fp4_entry *entry);

/* replace.c. Gives jobs the tensors of options.statistics.replacements. */
fp4_status fp4_plan_replacements(fp4_plan *plan);

/* output_names.c. Fails if two arrays of the output would have one name. */
fp4_status fp4_plan_check_names(const fp4_plan *plan);

/* write.c. Carries the plan out. */
fp4_status fp4_plan_write(fp4_written *written, const char *path, fp4_plan *plan);

#endif
