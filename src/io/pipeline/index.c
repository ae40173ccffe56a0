/* Writes the index of a sharded model. */
#include "io/pipeline/write.h"

#include "io/util/json_writer.h"

typedef struct index_writer {
    fp4_json_writer json;
    const char *shard;
} index_writer;

static fp4_status write_placement(void *context, const fp4_output *output)
{
    index_writer *w = context;

    return fp4_json_add(&w->json, output->name, json_string(w->shard));
}

static fp4_status write_index(FILE *stream, const fp4_plan *plan, uint64_t total_bytes)
{
    index_writer w = {.json = {stream, .style = FP4_JSON_INDENTED}};

    fp4_json_open(&w.json);
    FP4_TRY(fp4_json_add(&w.json, "metadata",
                         json_pack("{s:I}", "total_size", (json_int_t)total_bytes)));
    FP4_TRY(fp4_json_open_member(&w.json, "weight_map"));
    for (fp4_weight *weight = plan->checkpoint.weights; weight; weight = weight->next) {
        w.shard = fp4_base_name(weight->source->file);
        if (!fp4_file_of(fp4_tensor_of(weight->source))->is_unlisted)
            FP4_TRY(fp4_weight_arrays(&plan->checkpoint, weight, write_placement, &w, plan->error));
    }
    fp4_json_close(&w.json);
    fp4_json_close(&w.json);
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
