/*
 * Copies a model card, with a section on how the model was quantized in place of any earlier one.
 */
#include "io/pipeline/write.h"

#include <fp4/fp4.h>

#include "io/output/side_files.h"

#define SECTION_START "\n<!-- libfp4 -->"
#define SECTION_END   "<!-- /libfp4 -->"

static void list_formats(FILE *stream, const fp4_checkpoint *checkpoint)
{
    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format)) {
        size_t count = 0;

        for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
            count += weight->format == format;
        if (count > 0)
            fprintf(stream, "- Weights in %s: %zu\n", fp4_format_describe(format)->name, count);
    }
}

static const char *method_of(const fp4_plan *plan)
{
    const fp4_statistics *statistics = &plan->options.statistics;

    if (!plan->quantizes)
        return "converted from another layout, with no value changed";
    if (statistics->replacements)
        return "calibrated layer by layer";
    if (statistics->calibration && statistics->gptq)
        return "GPTQ";
    return statistics->imatrix ? "scales searched by importance" : NULL;
}

static void write_section(FILE *stream, const fp4_plan *plan)
{
    const fp4_checkpoint *checkpoint = &plan->checkpoint;
    const unsigned readers = fp4_plan_readers(plan);
    bool has_input_scales = false;

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next)
        has_input_scales |= weight->has_input_scale;
    fprintf(stream,
            SECTION_START
            "\n## Quantization\n\nThis copy of the model was quantized with libfp4 %s. "
            "The rest of this card describes the original.\n\n",
            fp4_version());
    list_formats(stream, checkpoint);
    if (method_of(plan))
        fprintf(stream, "- Method: %s\n", method_of(plan));
    else
        fprintf(stream, "- Method: the scale rule '%s'\n",
                fp4_scale_rule_name(plan->options.scale_rule));
    fprintf(stream, "- Activations: %s\n- Layout: %s\n",
            has_input_scales ? "quantized" : "not calibrated", checkpoint->layout->name);
    for (fp4_reader reader = FP4_READER_TRANSFORMERS; fp4_reader_name(reader); reader++)
        if (readers & 1U << reader)
            fprintf(stream, "- Loads in %s\n", fp4_reader_name(reader));
    fputs(SECTION_END "\n", stream);
}

static void write_card(FILE *stream, const fp4_mapping *card, const fp4_plan *plan)
{
    const uint8_t *end = card->bytes + card->size;
    const uint8_t *start = memmem(card->bytes, card->size, SECTION_START, strlen(SECTION_START));
    const uint8_t *rest =
        start ? memmem(start, (size_t)(end - start), SECTION_END, strlen(SECTION_END)) : NULL;

    /* Git or an editor may since have changed the ends of the section's lines. */
    if (rest) {
        start -= start > card->bytes && start[-1] == '\r';
        rest += strlen(SECTION_END);
        rest += rest < end && *rest == '\r';
        rest += rest < end && *rest == '\n';
    }
    fwrite(card->bytes, 1, (size_t)((rest ? start : end) - card->bytes), stream);
    if (rest)
        fwrite(rest, 1, (size_t)(end - rest), stream);

    /* A card with a NUL is in UTF-16, and our text would spoil it. */
    if (plan->checkpoint.format && !memchr(card->bytes, '\0', card->size))
        write_section(stream, plan);
}

fp4_status fp4_write_model_card(const fp4_stage *stage, const fp4_plan *plan)
{
    fp4_mapping card;
    fp4_path path;
    fp4_sink sink;

    if (!fp4_may_copy(stage, FP4_CARD_NAME))
        return FP4_OK;
    FP4_TRY(fp4_join(path, plan->model->path, FP4_CARD_NAME, plan->error));
    FP4_TRY(fp4_map(&card, path, plan->error));

    fp4_status status = fp4_stage_create(&sink, stage, FP4_CARD_NAME, path, FP4_FULL_ACCESS);
    if (status == FP4_OK) {
        write_card(sink.stream, &card, plan);
        status = fp4_stage_close(&sink, stage, FP4_OK);
    }
    fp4_unmap(&card);
    return status;
}
