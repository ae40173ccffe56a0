/* Writes the index of a sharded model. */
#include "io/pipeline/write.h"

typedef struct index_writer {
    FILE *stream;
    const char *shard;
    const char *separator;
} index_writer;

static fp4_status write_placement(void *context, const fp4_output *output)
{
    index_writer *w = context;

    fprintf(w->stream, "%s\n    ", w->separator);
    w->separator = ",";
    return fp4_json_write_member(w->stream, output->name, json_string(w->shard));
}

static fp4_status write_index(FILE *stream, const fp4_plan *plan, uint64_t total_bytes)
{
    index_writer w = {.stream = stream, .separator = ""};

    fprintf(stream, "{\n  \"metadata\": {\"total_size\": %ju},\n  \"weight_map\": {",
            (uintmax_t)total_bytes);
    for (fp4_weight *weight = plan->checkpoint.weights; weight; weight = weight->next) {
        w.shard = fp4_base_name(weight->source->file);
        if (!fp4_item_file(fp4_item_of(weight->source))->is_unlisted)
            FP4_TRY(fp4_weight_arrays(&plan->checkpoint, weight, write_placement, &w, plan->error));
    }
    fputs("\n  }\n}\n", stream);
    if (ftello(stream) > FP4_MAX_INDEX_BYTES)
        return FP4_FAIL(plan->error, FP4_ERROR_LIMIT,
                        "the index would exceed the limit of %d bytes", FP4_MAX_INDEX_BYTES);
    return FP4_OK;
}

fp4_status fp4_write_index(const fp4_stage *stage, const fp4_plan *plan, uint64_t total_bytes)
{
    fp4_sink sink;

    FP4_TRY(fp4_stage_create_like_input(&sink, stage, plan->model->index_name));
    return fp4_stage_close(&sink, stage, write_index(sink.stream, plan, total_bytes));
}
