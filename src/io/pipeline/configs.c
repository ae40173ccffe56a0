/* Writes config.json and its kin, which tell loaders how the weights are stored. */
#include "io/pipeline/write.h"

#include "io/arch/conventions.h"
#include "io/output/side_files.h"
#include "io/util/json_writer.h"

typedef struct config_writer {
    fp4_json_writer json;
    const char *original;
    bool unties_head;
} config_writer;

static fp4_status end_object(config_writer *w)
{
    if (w->unties_head)
        FP4_TRY(fp4_json_add(&w->json, "tie_word_embeddings", json_false()));
    fp4_json_close(&w->json);
    return FP4_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): FP4_MAX_NESTING levels */
static fp4_status copy_member(void *context, const char *key, fp4_json *json)
{
    config_writer *w = context;
    const size_t start = json->member_at;
    const bool is_inner = w->json.depth <= FP4_MAX_NESTING &&
                          fp4_matches_any(key, FP4_NESTING_KEYS) && fp4_json_peek(json) == '{';

    if (!is_inner)
        FP4_TRY(fp4_json_value(NULL, json, FP4_MAX_CONFIG_BYTES));
    if (fp4_matches_any(key, FP4_STALE_CONFIG_KEYS) ||
        (w->unties_head && fp4_matches_any(key, FP4_TIE_KEYS)))
        return FP4_OK;
    fp4_json_copy(&w->json, w->original + start, json->at - start);
    if (!is_inner)
        return FP4_OK;
    fp4_json_open(&w->json);
    FP4_TRY(fp4_json_members(json, copy_member, w));
    return end_object(w);
}

/* Readers cannot tie a packed head to the embeddings, nor the other way round. */
static bool unties_head(const fp4_checkpoint *checkpoint)
{
    bool has_head = false;
    bool is_packed = false;

    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next) {
        const fp4_role role = weight->source->role;

        has_head |= role == FP4_ROLE_HEAD;
        is_packed |= weight->format && (role == FP4_ROLE_HEAD || role == FP4_ROLE_EMBEDDING);
    }
    return has_head && is_packed;
}

/* Writes the members of an original, if there is one, and then new ones. */
static fp4_status write_object(const fp4_stage *stage, const fp4_plan *plan, const char *name,
                               const fp4_config_file *original, json_t *members)
{
    fp4_json json = original->json;
    fp4_sink sink;

    FP4_TRY(fp4_stage_create_like_input(&sink, stage, name));

    config_writer w = {{sink.stream, .style = FP4_JSON_INDENTED},
                       original->text,
                       original->text && unties_head(&plan->checkpoint)};
    fp4_json_open(&w.json);
    json.error = plan->error;

    fp4_status status = original->text ? fp4_json_document(&json, copy_member, &w) : FP4_OK;
    if (status == FP4_OK)
        status = fp4_json_add_all(&w.json, members);
    if (status == FP4_OK)
        status = end_object(&w);
    if (status == FP4_OK && ftello(sink.stream) > FP4_MAX_CONFIG_BYTES)
        status = FP4_FAIL(plan->error, FP4_ERROR_LIMIT, "%s would exceed the limit of %d bytes",
                          name, FP4_MAX_CONFIG_BYTES);
    return fp4_stage_close(&sink, stage, status);
}

static fp4_status rewrite(const fp4_stage *stage, const fp4_plan *plan, const char *name,
                          json_t *members)
{
    fp4_config_file original = {0};
    fp4_arena arena = {0};
    fp4_status status =
        fp4_read_config_file(&original, &arena, plan->model->path, name, plan->error);

    if (status == FP4_OK)
        status = write_object(stage, plan, name, &original, members);
    json_decref(original.root);
    fp4_arena_free(&arena);
    return status;
}

static fp4_status write_main_configs(const fp4_stage *stage, const fp4_plan *plan, json_t *members)
{
    const bool has_params = fp4_may_copy(stage, FP4_PARAMS_NAME);

    if (has_params)
        FP4_TRY(rewrite(stage, plan, FP4_PARAMS_NAME, members));
    if (fp4_may_copy(stage, FP4_CONFIG_NAME) || (members && !has_params))
        return rewrite(stage, plan, FP4_CONFIG_NAME, members);
    return FP4_OK;
}

fp4_status fp4_write_configs(const fp4_stage *stage, const fp4_plan *plan)
{
    const fp4_checkpoint *checkpoint = &plan->checkpoint;
    const fp4_layout_class *layout = checkpoint->layout;

    if (!checkpoint->format || !layout->make_config)
        return write_main_configs(stage, plan, NULL);

    json_t *members = layout->make_config(checkpoint);
    json_t *own = layout->own_config_name ? layout->make_own_config(checkpoint) : json_object();
    fp4_status status =
        members && own ? write_main_configs(stage, plan, members) : FP4_ERROR_OUT_OF_MEMORY;
    if (status == FP4_OK && layout->own_config_name)
        status = write_object(stage, plan, layout->own_config_name, &(fp4_config_file){0}, own);
    json_decref(members);
    json_decref(own);
    return status;
}
