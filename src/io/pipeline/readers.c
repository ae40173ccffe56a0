/*
 * Finds a layout in which the output is right. A program that loads it must compute what it means,
 * so a layout that any would misread will not do, unless the output is for another one.
 */
#include "io/pipeline/plan.h"

#define FIRST_READER FP4_READER_TRANSFORMERS

typedef struct search {
    fp4_plan *plan;
    const fp4_layout_class *given; /* or NULL */
    fp4_chooser *choose;
    fp4_reader reader;
    fp4_io_error fault; /* of the first layout that was tried */
} search;

unsigned fp4_plan_readers(const fp4_plan *plan)
{
    unsigned readers = 0;

    for (fp4_reader reader = FIRST_READER; fp4_reader_name(reader); reader++)
        if (plan->checkpoint.format && plan->model->family->is_named &&
            fp4_judge(&plan->checkpoint, reader).kind == FP4_LOADS)
            readers |= 1U << reader;
    return readers;
}

static fp4_status check_container(const fp4_plan *plan, const fp4_layout_class *layout)
{
    const fp4_model *model = plan->model;
    const bool is_gguf = fp4_model_container(model) == FP4_GGUF;

    if (is_gguf && layout->container != FP4_GGUF)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s is GGUF, so the output must be too, not %s", model->path, layout->name);
    if (!is_gguf && layout->container == FP4_GGUF)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s is not GGUF; make it so with llama.cpp's convert_hf_to_gguf.py, which "
                        "knows each architecture and tokenizer",
                        model->path);
    return FP4_OK;
}

static fp4_status build(const search *s, const fp4_layout_class *layout, fp4_reader conventions)
{
    FP4_TRY(check_container(s->plan, layout));
    FP4_TRY(fp4_plan_aim(s->plan, layout, conventions));
    FP4_TRY(s->choose(s->plan));
    return fp4_plan_jobs(s->plan);
}

/* Fails if the plan is not right for a reader, or with FP4_READER_ANY for all. */
static fp4_status check_readers(const search *s, fp4_reader wanted)
{
    const fp4_plan *plan = s->plan;
    const bool has_config = plan->model->config.main.text || plan->model->config.gguf;

    /* With no config, the family is unknown. That decides only a layout that was left to us. */
    if (!has_config && (s->given || s->reader))
        return FP4_OK;
    for (fp4_reader reader = FIRST_READER; fp4_reader_name(reader); reader++) {
        const fp4_verdict verdict = fp4_judge(&plan->checkpoint, reader);

        if (wanted ? reader == wanted && verdict.kind != FP4_LOADS
                   : verdict.kind == FP4_MISREADS && !plan->keeps_config)
            return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "with %s in the %s layout, %s %s",
                            plan->model->path, plan->checkpoint.layout->name,
                            fp4_reader_name(reader), verdict.why);
    }
    return FP4_OK;
}

static fp4_status try_layout(search *s, const fp4_layout_class *layout, fp4_reader conventions,
                             fp4_reader wanted)
{
    fp4_plan *plan = s->plan;
    fp4_io_error *kept = plan->error;
    fp4_io_error fault = {""};

    plan->error = &fault;

    fp4_status status = build(s, layout, conventions);
    if (status == FP4_OK)
        status = check_readers(s, wanted);
    plan->error = kept;
    if (!s->fault.message[0])
        s->fault = fault;
    return status;
}

static bool holds_all(const fp4_plan *plan, const fp4_layout_class *layout, bool *has_fp4)
{
    bool holds = fp4_layout_holds(layout, plan->format);

    *has_fp4 = fp4_is_fp4(plan->format);
    for (const fp4_mix *mix = plan->options.mix; mix && mix->pattern; mix++) {
        holds &= fp4_layout_holds(layout, mix->format);
        *has_fp4 |= fp4_is_fp4(mix->format);
    }
    return holds && (layout->takes_rotations || !plan->options.rotation.points);
}

/* Other programs' layouts are the default only for the formats that they exist for. */
static const fp4_layout_class *next_layout(size_t *index, const search *s)
{
    const fp4_plan *plan = s->plan;
    const fp4_layout_class *layout;
    bool has_fp4;

    while ((layout = fp4_layout_to_try((*index)++, plan->model, s->reader)))
        if (holds_all(plan, layout, &has_fp4) && (has_fp4 || s->reader))
            return layout;
    return NULL;
}

/* transformers' conventions cost something, so they come last unless it is the reader. */
static fp4_status try_given(search *s, const fp4_layout_class *layout, fp4_reader last_resort)
{
    const fp4_status status = try_layout(s, layout, s->reader, s->reader);

    if (status != FP4_ERROR_BAD_REQUEST || s->reader)
        return status;
    return try_layout(s, layout, FP4_READER_TRANSFORMERS, last_resort);
}

static fp4_status find_layout(search *s)
{
    const fp4_model *model = s->plan->model;
    const fp4_layout_class *unloaded =
        NULL; /* one that is right, though no known reader loads it */
    size_t index = 0;

    if (s->given)
        return try_given(s, s->given, FP4_READER_TRANSFORMERS);

    const fp4_layout_class *first = next_layout(&index, s);
    if (!first)
        return try_given(s,
                         s->reader ? fp4_layout_to_try(0, model, s->reader)
                                   : fp4_most_general_layout(fp4_model_container(model)),
                         FP4_READER_ANY);
    for (const fp4_layout_class *layout = first; layout; layout = next_layout(&index, s)) {
        const fp4_status status = try_layout(s, layout, s->reader, s->reader);

        if (status == FP4_OK &&
            (s->reader || !model->family->is_named || fp4_plan_readers(s->plan)))
            return FP4_OK;
        if (status != FP4_OK && status != FP4_ERROR_BAD_REQUEST)
            return status;
        if (status == FP4_OK && layout->has_other_readers)
            unloaded = layout;
    }

    const fp4_status status = try_given(s, first, FP4_READER_ANY);
    return status == FP4_OK || !unloaded ? status : try_given(s, unloaded, FP4_READER_ANY);
}

static bool works_with(const search *s, fp4_reader reader, fp4_format format)
{
    const fp4_format kept = s->plan->format;
    search other = {s->plan, s->given, s->choose, .reader = reader};

    s->plan->format = format;

    const bool works = (!format || fp4_scale_rule_fits(s->plan->options.scale_rule, format)) &&
                       find_layout(&other) == FP4_OK;
    s->plan->format = kept;
    return works;
}

static void add_choice(char *choices, size_t size, const char *option, const char *value)
{
    const size_t used = strlen(choices);

    snprintf(choices + used, size - used, "%s%s %s", used ? ", or " : "; choose ", option, value);
}

static fp4_status name_choices(const search *s)
{
    fp4_plan *plan = s->plan;
    const fp4_format other = plan->format == FP4_NVFP4 ? FP4_MXFP4 : FP4_NVFP4;
    const fp4_layout_class *roomiest = fp4_most_general_layout(fp4_model_container(plan->model));
    char choices[256] = "";

    for (fp4_reader reader = FIRST_READER; reader <= FP4_READER_VLLM; reader++)
        if (reader != s->reader && works_with(s, reader, plan->format))
            add_choice(choices, sizeof choices, "--for", fp4_reader_name(reader));
    if (plan->quantizes && fp4_is_fp4(plan->format) && works_with(s, s->reader, other))
        add_choice(choices, sizeof choices, "--format", fp4_format_describe(other)->name);
    if (works_with(&(search){plan, roomiest, .choose = s->choose}, FP4_READER_ANY, plan->format))
        add_choice(choices, sizeof choices, "--layout", roomiest->name);
    return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "%s%s", s->fault.message, choices);
}

/* transformers takes some families' stacks of experts in one packed form only. */
static bool falls_back_to_mxfp4(const search *s)
{
    fp4_plan *plan = s->plan;

    if (s->given || s->reader != FP4_READER_TRANSFORMERS || plan->format != FP4_NVFP4 ||
        !plan->model->has_expert_stacks || !works_with(s, s->reader, FP4_MXFP4))
        return false;
    plan->format = FP4_MXFP4;
    fp4_plan_note(plan, "the experts get mxfp4, as transformers can load this family's in no other "
                        "packed form");
    return true;
}

fp4_status fp4_plan_for_readers(fp4_plan *plan, fp4_layout layout, fp4_chooser *choose)
{
    search s = {plan, fp4_layout_class_of(layout), choose, .reader = plan->options.reader};

    if (s.reader && !fp4_reader_name(s.reader))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "unknown reader");
    if (layout && !fp4_layout_is_writable(layout))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "%s",
                        s.given ? "that layout is only read" : "unknown layout");

    const fp4_status status = find_layout(&s);
    if (status == FP4_ERROR_BAD_REQUEST)
        return falls_back_to_mxfp4(&s) ? FP4_OK : name_choices(&s);
    return status == FP4_OK ? FP4_OK : FP4_FAIL(plan->error, status, "%s", s.fault.message);
}
