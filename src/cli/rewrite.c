/* The commands that write a model: quantize, dequantize and convert. */
#include "report.h"

#include <stdlib.h>

typedef fp4_status writer(outcome *o, const fp4_model *model, const fp4_model_options *options,
                          fp4_io_error *error);

static void record(void *context, const fp4_entry *entry, const char *skipped)
{
    outcome *o = context;

    o->decisions[o->count++] = (decision){entry, skipped, {.type = "dropped", .reason = skipped}};
    o->input_bytes += (double)entry->bytes;
}

static void record_plan(void *context, const fp4_entry *entry, const fp4_decision *plan)
{
    const outcome *o = context;

    (void)entry;
    o->decisions[o->count - 1].plan = *plan;
}

static void record_note(void *context, const char *note)
{
    const outcome *o = context;

    show_note(NULL, note);
    json_array_append_new(o->notes, checked(json_string(note)));
}

static int rewrite(const request *r, const char *verb, writer *write)
{
    fp4_model_options options = start_work(r);
    fp4_model *model = open_model(r->in);
    outcome o = {.request = r, .verb = verb};
    fp4_io_error error;

    if (!model)
        return EXIT_FAILURE;
    o.decisions = checked(calloc(fp4_model_count(model) + 1, sizeof *o.decisions));
    o.notes = checked(json_array());
    options.observer.decided = record;
    options.observer.planned = record_plan;
    options.observer.note = record_note;
    options.observer.context = &o;

    const int status = end_work(write(&o, model, &options, &error), &error);
    if (status == EXIT_SUCCESS && r->json)
        report_in_json(&o);
    else if (status == EXIT_SUCCESS && (!r->quiet || r->options.dry_run))
        report_in_words(&o);
    json_decref(o.notes);
    free(o.decisions);
    fp4_model_close(model);
    return status;
}

static fp4_status write_quantized(outcome *o, const fp4_model *model,
                                  const fp4_model_options *options, fp4_io_error *error)
{
    o->method =
        options->statistics.imatrix ? "importance" : fp4_scale_rule_name(options->scale_rule);
    if (options->statistics.gptq)
        o->method = options->rotation.points ? "MR-GPTQ" : "GPTQ";
    return fp4_model_quantize(&o->written, o->request->out, model, o->request->format,
                              o->request->layout, options, error);
}

static int run_quantize(const request *r)
{
    const fp4_statistics *statistics = &r->options.statistics;
    request filled = *r;

    if (!r->format)
        fail_usage(&quantize_command, "--format is missing; nvfp4 is the usual choice");
    if ((r->no_gptq || statistics->quantize_activations) && !statistics->calibration)
        fail_usage(&quantize_command, "%s goes with --calibration",
                   r->no_gptq ? "--no-gptq" : "--quantize-activations");
    if (statistics->weights_only && statistics->quantize_activations)
        fail_usage(&quantize_command, "--weights-only and --quantize-activations are opposites");
    if (statistics->imatrix && statistics->calibration && !r->no_gptq)
        fail_usage(&quantize_command, "--imatrix goes with --calibration only under --no-gptq");
    check_rule(&quantize_command, r->options.scale_rule, r->format);
    if (!r->has_rule && fp4_scale_rule_fits(FP4_SCALE_SEARCH, r->format))
        filled.options.scale_rule = FP4_SCALE_SEARCH;
    if (statistics->calibration && !r->no_gptq)
        filled.options.statistics.gptq = start_gptq();
    return rewrite(&filled, "quantized", write_quantized);
}

const command quantize_command = {
    .name = "quantize",
    .summary = "write a model with its linear weights in a block format",
    .operands = "IN OUT --format FORMAT",
    .options = OPTIONS(OPTION_FORMAT, OPTION_SCALE_RULE, OPTION_IMATRIX, OPTION_CALIBRATION,
                       OPTION_QUANTIZE_ACTIVATIONS, OPTION_WEIGHTS_ONLY, OPTION_NO_GPTQ,
                       OPTION_ROTATE, OPTION_FOR, OPTION_LAYOUT, OPTION_INCLUDE, OPTION_EXCLUDE,
                       OPTION_ALSO, OPTION_MIX, OPTION_DRY_RUN, OPTION_COPY, OPTION_PART,
                       OPTION_FORCE, OPTION_THREADS, OPTION_VERBOSE, OPTION_QUIET),
    .description =
        "Quantize the linear weights of IN's language model, and write the model to OUT:\n"
        "a folder for a folder, a file for a file, GGUF for GGUF. IN may be in FP8 or\n"
        "Q8_0. Embeddings, routers, towers and the head stay in floats; in GGUF the\n"
        "embeddings and head get int8_g32. The layout is one that no reader gets wrong,\n"
        "or the one that --for needs, and the summary says what loads it. The scale rule\n"
        "is 'search' by default, which every reader decodes; 'standard' is faster.\n",
    .examples = "  fp4 quantize my-model my-model-nvfp4 --format nvfp4\n"
                "  fp4 quantize moe out --format nvfp4 --for vllm --mix self_attn=fp8_128x128\n"
                "  fp4 quantize my-model --format nvfp4 --exclude 'layers.[01]' --dry-run\n"
                "  fp4 quantize model-bf16.gguf model-mxfp4.gguf --format mxfp4 --imatrix i.gguf\n"
                "  fp4 quantize in out --format nvfp4 --calibration inputs.safetensors\n"
                "  parallel fp4 quantize in out --format nvfp4 --part {}/4 ::: 1 2 3 4\n",
    .run = run_quantize,
};

static fp4_status write_dequantized(outcome *o, const fp4_model *model,
                                    const fp4_model_options *options, fp4_io_error *error)
{
    static const char *const names[] = {[FP4_F32] = "f32", [FP4_BF16] = "bf16", [FP4_F16] = "f16"};
    const fp4_dtype dtype = o->request->has_dtype ? o->request->dtype : fp4_model_dtype(model);

    o->dtype = names[dtype];
    return fp4_model_dequantize(&o->written, o->request->out, model, dtype, options, error);
}

static int run_dequantize(const request *r)
{
    return rewrite(r, "dequantized", write_dequantized);
}

const command dequantize_command = {
    .name = "dequantize",
    .summary = "write a quantized model as ordinary floats",
    .operands = "IN OUT",
    .options = OPTIONS(OPTION_DTYPE, OPTION_DRY_RUN, OPTION_COPY, OPTION_PART, OPTION_FORCE,
                       OPTION_THREADS, OPTION_VERBOSE, OPTION_QUIET),
    .description = "Decode the quantized weights of IN, and write the model to OUT under its\n"
                   "original tensor names. Other tensors stay as they are. Only f32 holds every\n"
                   "decoded value without rounding.\n",
    .examples = "  fp4 dequantize my-model-nvfp4 my-model-restored\n"
                "  fp4 dequantize model-mxfp4.gguf model-f32.gguf --dtype f32\n",
    .run = run_dequantize,
};

static fp4_status write_converted(outcome *o, const fp4_model *model,
                                  const fp4_model_options *options, fp4_io_error *error)
{
    return fp4_model_convert(&o->written, o->request->out, model, o->request->format,
                             o->request->layout, options, error);
}

static int run_convert(const request *r)
{
    if (!r->layout && !r->options.reader)
        fail_usage(&convert_command, "--layout or --for is missing");
    return rewrite(r, "converted", write_converted);
}

const command convert_command = {
    .name = "convert",
    .summary = "move a quantized model to another layout, without loss",
    .operands = "IN OUT (--layout LAYOUT | --for READER)",
    .options = OPTIONS(OPTION_FOR, OPTION_LAYOUT, OPTION_FORMAT, OPTION_DRY_RUN, OPTION_COPY,
                       OPTION_PART, OPTION_FORCE, OPTION_THREADS, OPTION_VERBOSE, OPTION_QUIET),
    .formats = "nvfp4, fp8_128x128, fp8_1x128",
    .description = "Move the codes and scales of IN into another layout, never requantizing. It\n"
                   "refuses to lose anything but the rounding of an inverted tensor scale. With\n"
                   "--format nvfp4 (implied by modelopt), fp8_128x128 or fp8_1x128, MXFP4 becomes\n"
                   "that, if no value changes.\n",
    .examples = "  fp4 convert model-modelopt model-ct --layout compressed-tensors\n"
                "  fp4 convert mxfp4.gguf nvfp4.gguf --layout gguf --format nvfp4\n",
    .run = run_convert,
};
