/* Writes config.json and its kin, which tell loaders how the weights are stored. */
#include "io/pipeline/write.h"

#include "io/arch/conventions.h"
#include "io/output/side_files.h"

#include <stdlib.h>

#define INDENT 2

/* Members are copied as text, which keeps every digit, and what Jansson would refuse. */
typedef struct object_writer {
    FILE *stream;
    const char *original;
    int depth;
    bool unties_head;
    bool is_empty;
} object_writer;

static void begin_member(object_writer *w)
{
    fprintf(w->stream, "%s\n%*s", w->is_empty ? "{" : ",", INDENT * (w->depth + 1), "");
    w->is_empty = false;
}

static void end_object(object_writer *w)
{
    if (w->unties_head) {
        begin_member(w);
        fputs("\"tie_word_embeddings\": false", w->stream);
    }
    fprintf(w->stream, "%s\n%*s}", w->is_empty ? "{" : "", INDENT * w->depth, "");
}

/* NOLINTNEXTLINE(misc-no-recursion): FP4_MAX_NESTING levels */
static fp4_status copy_member(void *context, const char *key, fp4_json *json)
{
    object_writer *w = context;
    const size_t start = json->member_at;
    const bool is_inner = w->depth < FP4_MAX_NESTING && fp4_matches_any(key, FP4_NESTING_KEYS) &&
                          fp4_json_peek(json) == '{';

    if (!is_inner)
        FP4_TRY(fp4_json_value(NULL, json, FP4_MAX_CONFIG_BYTES));
    if (fp4_matches_any(key, FP4_STALE_CONFIG_KEYS) ||
        (w->unties_head && fp4_matches_any(key, FP4_TIE_KEYS)))
        return FP4_OK;
    begin_member(w);
    fwrite(w->original + start, 1, json->at - start, w->stream);
    if (is_inner) {
        object_writer inner = {w->stream, w->original, w->depth + 1, w->unties_head, true};
        FP4_TRY(fp4_json_members(json, copy_member, &inner));
        end_object(&inner);
    }
    return FP4_OK;
}

static fp4_status add_members(object_writer *w, json_t *members)
{
    for (void *at = json_object_iter(members); at; at = json_object_iter_next(members, at)) {
        char *text = json_dumps(json_object_iter_value(at), JSON_INDENT(INDENT));

        FP4_NEED(text);
        begin_member(w);
        fprintf(w->stream, "\"%s\": ", json_object_iter_key(at));
        for (const char *letter = text; *letter; letter++)
            fprintf(w->stream, *letter == '\n' ? "%c  " : "%c", *letter);
        free(text);
    }
    return FP4_OK;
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

    object_writer w = {sink.stream, original->text, 0,
                       original->text && unties_head(&plan->checkpoint), true};
    json.error = plan->error;

    fp4_status status = original->text ? fp4_json_document(&json, copy_member, &w) : FP4_OK;
    if (status == FP4_OK)
        status = add_members(&w, members);
    end_object(&w);
    fputc('\n', sink.stream);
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

    if (!checkpoint->format)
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
