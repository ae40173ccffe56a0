/* The commands that write a model: quantize, dequantize and convert. */
#include "cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAMES_SHOWN 3 /* for each reason to skip */

typedef struct decision {
    const fp4_entry *entry;
    const char *skipped;
} decision;

typedef struct outcome {
    const request *request;
    const char *verb;   /* in the past tense */
    const char *result; /* the format or dtype, if there is just one */
    const char *method; /* of quantizing, or NULL */
    decision *decisions;
    size_t count;
    double input_bytes;
    fp4_written written;
    json_t *notes;
} outcome;

typedef fp4_status writer(outcome *o, const fp4_model *model, const fp4_model_options *options,
                          fp4_io_error *error);

static void record(void *context, const fp4_entry *entry, const char *skipped)
{
    outcome *o = context;

    o->decisions[o->count++] = (decision){entry, skipped};
    o->input_bytes += (double)entry->bytes;
}

static void record_note(void *context, const char *note)
{
    const outcome *o = context;

    show_note(NULL, note);
    json_array_append_new(o->notes, checked(json_string(note)));
}

static void report_in_json(const outcome *o)
{
    const request *r = o->request;

    print_json_start(json_pack("{s:o, s:o, s:b, s:s?, s:s?, s:s?, s:I, s:I, s:O}", "input",
                               json_path(r->in), "output", json_path(r->out), "complete",
                               o->written.is_in_place, "type", o->result, "method", o->method,
                               "layout", fp4_layout_name(o->written.layout), "input_bytes",
                               (json_int_t)o->input_bytes, "output_bytes",
                               (json_int_t)o->written.bytes, "notes", o->notes));
    print_json_list(o->verb);
    for (const decision *d = o->decisions; d < o->decisions + o->count; d++)
        if (!d->skipped)
            print_json_element(json_string(d->entry->name));
    print_json_list("skipped");
    for (const decision *d = o->decisions; d < o->decisions + o->count; d++)
        if (d->skipped)
            print_json_element(
                json_pack("{s:s, s:s}", "name", d->entry->name, "reason", d->skipped));
    print_json_end();
}

/* Lists the tensors that were skipped for the first one's reason, and crosses them off. */
static void list_skipped(const outcome *o, decision *first)
{
    const char *reason = first->skipped;
    size_t count = 0;
    double bytes = 0;

    printf("  %s:\n", reason);
    for (decision *d = first; d < o->decisions + o->count; d++) {
        if (!d->skipped || strcmp(d->skipped, reason) != 0)
            continue;
        if (++count <= NAMES_SHOWN || o->request->verbose)
            printf("    %s\n", printable(d->entry->name).chars);
        bytes += (double)d->entry->bytes;
        d->skipped = NULL;
    }
    if (count > NAMES_SHOWN && !o->request->verbose)
        printf("    and %zu more, %s in all\n", count - NAMES_SHOWN, size_label(bytes).chars);
}

static void report(const outcome *o)
{
    const request *r = o->request;
    const char *layout = fp4_layout_name(o->written.layout);
    size_t done = 0;

    if (!o->written.is_in_place) {
        printf("Part %zu/%zu is done. %s will appear once all parts are.\n", r->options.part + 1,
               r->options.parts, printable(r->out).chars);
        return;
    }
    for (size_t i = 0; i < o->count; i++)
        done += !o->decisions[i].skipped;
    if (done < o->count && (r->verbose || strcmp(o->verb, "quantized") == 0)) {
        puts("Left alone:");
        for (decision *d = o->decisions; d < o->decisions + o->count; d++)
            if (d->skipped)
                list_skipped(o, d);
    }
    printf("%s: %s %zu of %zu tensors", printable(r->out).chars, o->verb, done, o->count);
    if (o->result)
        printf(" to %s", o->result);
    if (o->method)
        printf(" (%s%s)", o->method,
               r->no_gptq || r->options.statistics.quantize_activations ? ", W4A4" : "");
    if (layout)
        printf(", in the %s layout", layout);
    printf("; %s became %s\n", size_label(o->input_bytes).chars,
           size_label((double)o->written.bytes).chars);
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
    o.result = r->format ? fp4_format_describe(r->format)->name : NULL;
    o.notes = checked(json_array());
    options.observer.decided = record;
    options.observer.note = record_note;
    options.observer.context = &o;

    const int status = end_work(write(&o, model, &options, &error), &error);
    if (status == EXIT_SUCCESS && r->json)
        report_in_json(&o);
    else if (status == EXIT_SUCCESS && !r->quiet)
        report(&o);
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
        filled.options.statistics.gptq = start_gptq(r);
    return rewrite(&filled, "quantized", write_quantized);
}

const command quantize_command = {
    "quantize",
    "write a model with its linear weights in a block format",
    "IN OUT --format FORMAT",
    "FRMHawgTLIXAYPfjvq",
    "Quantize the linear weights of IN, and write the model to OUT: a folder for a\n"
    "folder, a file for a file, GGUF for GGUF. Embeddings, norms, routers and the\n"
    "output head stay as they are. MXFP4 and NVFP4 go into the compressed-tensors\n"
    "layout by default, and other formats into libfp4's own. The scale rule is\n"
    "'search' by default, which every reader decodes; 'standard' is faster.\n",
    "  fp4 quantize my-model my-model-nvfp4 --format nvfp4\n"
    "  fp4 quantize model-bf16.gguf model-mxfp4.gguf --format mxfp4 --imatrix i.gguf\n"
    "  fp4 quantize in out --format nvfp4 --calibration inputs.safetensors\n"
    "  fp4 quantize in out --format nvfp4 --layout modelopt --exclude 'layers.[01]'\n"
    "  parallel fp4 quantize in out --format nvfp4 --part {}/4 ::: 1 2 3 4\n",
    run_quantize,
};

/* That of the largest tensor which was never quantized; else f32, which loses nothing. */
static fp4_dtype own_dtype(const fp4_model *model)
{
    fp4_dtype found = FP4_F32;
    size_t largest = 0;

    for (size_t i = 0; i < fp4_model_count(model); i++) {
        const fp4_entry *entry = fp4_model_entry(model, i);
        if (entry->has_dtype && entry->bytes > largest) {
            largest = entry->bytes;
            found = entry->dtype;
        }
    }
    return found;
}

static fp4_status write_dequantized(outcome *o, const fp4_model *model,
                                    const fp4_model_options *options, fp4_io_error *error)
{
    static const char *const names[] = {[FP4_F32] = "f32", [FP4_BF16] = "bf16", [FP4_F16] = "f16"};
    const fp4_dtype dtype = o->request->has_dtype ? o->request->dtype : own_dtype(model);

    o->result = names[dtype];
    return fp4_model_dequantize(&o->written, o->request->out, model, dtype, options, error);
}

static int run_dequantize(const request *r)
{
    return rewrite(r, "dequantized", write_dequantized);
}

const command dequantize_command = {
    "dequantize",
    "write a quantized model as ordinary floats",
    "IN OUT",
    "DYPfjvq",
    "Decode the quantized weights of IN, and write the model to OUT under its\n"
    "original tensor names. Other tensors stay as they are. Only f32 holds every\n"
    "decoded value without rounding.\n",
    "  fp4 dequantize my-model-nvfp4 my-model-restored\n"
    "  fp4 dequantize model-mxfp4.gguf model-f32.gguf --dtype f32\n",
    run_dequantize,
};

static fp4_status write_converted(outcome *o, const fp4_model *model,
                                  const fp4_model_options *options, fp4_io_error *error)
{
    return fp4_model_convert(&o->written, o->request->out, model, o->request->format,
                             o->request->layout, options, error);
}

static int run_convert(const request *r)
{
    if (!r->layout)
        fail_usage(&convert_command, "--layout is missing");
    return rewrite(r, "converted", write_converted);
}

const command convert_command = {
    "convert",
    "move a quantized model to another layout, without loss",
    "IN OUT --layout LAYOUT",
    "LFYPfjvq",
    "Move the codes and scales of IN into another layout, never requantizing. It\n"
    "refuses to lose anything but the rounding of an inverted tensor scale. With\n"
    "--format nvfp4 (implied by modelopt), fp8_128x128 or fp8_1x128, MXFP4 becomes\n"
    "that, if no value changes.\n",
    "  fp4 convert model-modelopt model-ct --layout compressed-tensors\n"
    "  fp4 convert mxfp4.gguf nvfp4.gguf --layout gguf --format nvfp4\n",
    run_convert,
};
