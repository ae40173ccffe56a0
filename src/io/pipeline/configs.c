/* Writes config.json, and ModelOpt's file beside it, which tell loaders how weights are stored. */
#include "io/pipeline/write.h"

#include <fp4/fp4.h>

#include "io/util/names.h"

#include <stdlib.h>

/* A head that is tied to the embeddings is not in the file, but loaders make a Linear of it. */
#define TIED_HEADS "re:(.*\\.)?(lm_head|proj_out|(predictions|lm_head)\\.decoder)$"

#define WRAPPERS "re:(model\\.|language_model\\.)*"

typedef struct scheme {
    const fp4_plan *plan;
    fp4_format format;
    int block_size;
    bool has_input_scales;
} scheme;

static scheme scheme_of(const fp4_plan *plan)
{
    const fp4_job *job = plan->jobs;

    while (!job->format)
        job++;
    return (scheme){plan, job->format, (int)fp4_format_describe(job->format)->block_size,
                    fp4_job_writes(plan, job, FP4_INPUT_SCALE)};
}

/* On failure it releases the list, and returns NULL. */
static json_t *with_module(json_t *list, const char *name)
{
    if (json_array_append_new(list, json_stringn(name, fp4_module_length(name))) == 0)
        return list;
    json_decref(list);
    return NULL;
}

/* transformers moves a multimodal model's parts in and out of these two wrappers as it loads. */
static json_t *with_module_anywhere(json_t *list, const char *name)
{
    char pattern[sizeof WRAPPERS + 2 * sizeof(fp4_name)] = WRAPPERS;
    char *end = pattern + strlen(pattern);

    while (fp4_starts_with(name, "model.") || fp4_starts_with(name, "language_model."))
        name = strchr(name, '.') + 1;
    for (size_t i = 0, length = fp4_module_length(name); i < length; *end++ = name[i++])
        if (strchr(".^$*+?()[]{}|\\", name[i]))
            *end++ = '\\';
    *end = '$';
    return with_module(list, pattern);
}

static json_t *targets(const fp4_plan *plan)
{
    json_t *list = json_pack("[s]", "Linear");

    for (const fp4_job *job = plan->jobs; job < plan->jobs + plan->count; job++)
        if (job->format && job->item->entry.role == FP4_ROLE_EMBEDDING)
            list = with_module(list, job->name);
    return list;
}

static json_t *ignored(const fp4_plan *plan)
{
    const fp4_model *model = plan->model;
    const bool lists_embeddings = plan->layout != FP4_LAYOUT_COMPRESSED_TENSORS;
    bool head_is_known = fp4_model_find(model, "model.embed_tokens.weight");
    json_t *list = json_array();

    if (!fp4_model_find(model, "lm_head.weight"))
        list = with_module(list, "lm_head");
    for (const fp4_job *job = plan->jobs; job < plan->jobs + plan->count; job++) {
        const fp4_entry *entry = &job->item->entry;

        head_is_known |= entry->role == FP4_ROLE_HEAD;
        if (job->format || entry->rank != 2 || !fp4_ends_with(entry->name, ".weight") ||
            (!lists_embeddings && entry->role == FP4_ROLE_EMBEDDING))
            continue;
        list = with_module(list, entry->name);
        if (model->config.is_multimodal && plan->layout == FP4_LAYOUT_COMPRESSED_TENSORS)
            list = with_module_anywhere(list, entry->name);
    }
    return head_is_known || plan->layout != FP4_LAYOUT_COMPRESSED_TENSORS
               ? list
               : with_module(list, TIED_HEADS);
}

static json_t *cache_scheme(const fp4_plan *plan)
{
    if (!plan->model->config.has_fp8_cache)
        return NULL;
    return json_pack("{s:i, s:s, s:s, s:b, s:b}", "num_bits", 8, "type", "float", "strategy",
                     "tensor", "symmetric", true, "dynamic", false);
}

static json_t *compressed_tensors_numbers(const scheme *s, json_t *dynamic)
{
    const bool is_nvfp4 = s->format == FP4_NVFP4;

    return json_pack("{s:i, s:s, s:b, s:o, s:s, s:i, s:s}", "num_bits", 4, "type", "float",
                     "symmetric", true, "dynamic", dynamic, "strategy",
                     is_nvfp4 ? "tensor_group" : "group", "group_size", s->block_size,
                     "scale_dtype", is_nvfp4 ? "torch.float8_e4m3fn" : "torch.uint8");
}

static json_t *compressed_tensors_config(const scheme *s)
{
    const char *format = s->format == FP4_NVFP4 ? "nvfp4-pack-quantized" : "mxfp4-pack-quantized";
    json_t *group = json_pack(
        "{s:o, s:s, s:o, s:o}", "targets", targets(s->plan), "format", format, "weights",
        compressed_tensors_numbers(s, json_false()), "input_activations",
        s->has_input_scales ? compressed_tensors_numbers(s, json_string("local")) : json_null());

    return json_pack("{s:s, s:s, s:s, s:{s:o}, s:o, s:o?}", "quant_method", "compressed-tensors",
                     "format", format, "quantization_status", "compressed", "config_groups",
                     "group_0", group, "ignore", ignored(s->plan), "kv_cache_scheme",
                     cache_scheme(s->plan));
}

static const char *modelopt_algorithm(const scheme *s)
{
    return s->has_input_scales ? "NVFP4" : "W4A16_NVFP4";
}

/* Loaders tell the layout by this name. */
static json_t *modelopt_producer(void)
{
    return json_pack(
        "{s:s, s:o}", "name", "modelopt", "version",
        json_sprintf("libfp4 %d.%d.%d", FP4_VERSION_MAJOR, FP4_VERSION_MINOR, FP4_VERSION_PATCH));
}

static json_t *modelopt_numbers(const scheme *s)
{
    return json_pack("{s:b, s:i, s:s, s:i}", "dynamic", false, "num_bits", 4, "type", "float",
                     "group_size", s->block_size);
}

static json_t *modelopt_config(const scheme *s)
{
    json_t *group = json_pack("{s:o*, s:o, s:o}", "input_activations",
                              s->has_input_scales ? modelopt_numbers(s) : NULL, "weights",
                              modelopt_numbers(s), "targets", targets(s->plan));

    return json_pack("{s:s, s:s, s:o, s:{s:o}, s:o, s:o*}", "quant_method", "modelopt",
                     "quant_algo", modelopt_algorithm(s), "producer", modelopt_producer(),
                     "config_groups", "group_0", group, "ignore", ignored(s->plan),
                     "kv_cache_scheme", cache_scheme(s->plan));
}

static json_t *modelopt_own_config(const scheme *s)
{
    return json_pack("{s:s, s:s?, s:i, s:o}", "quant_algo", modelopt_algorithm(s),
                     "kv_cache_quant_algo", s->plan->model->config.has_fp8_cache ? "FP8" : NULL,
                     "group_size", s->block_size, "exclude_modules", ignored(s->plan));
}

static json_t *mlx_numbers(fp4_format format)
{
    const fp4_format_info *info = fp4_format_describe(format);

    return json_pack("{s:i, s:i, s:s}", "group_size", (int)info->block_size, "bits", 4, "mode",
                     info->name);
}

static json_t *mlx_config(const scheme *s)
{
    json_t *config = mlx_numbers(s->format);

    for (const fp4_job *job = s->plan->jobs; job < s->plan->jobs + s->plan->count; job++) {
        fp4_name module;

        if (!job->format || job->format == s->format)
            continue;
        fp4_module_of(module, job->name);
        if (json_object_set_new(config, module, mlx_numbers(job->format)) != 0) {
            json_decref(config);
            return NULL;
        }
    }
    return config;
}

static json_t *quantization_config(const scheme *s)
{
    const char *name = fp4_format_describe(s->format)->name;

    switch (s->plan->layout) {
    case FP4_LAYOUT_COMPRESSED_TENSORS:
        return compressed_tensors_config(s);
    case FP4_LAYOUT_MODELOPT:
        return modelopt_config(s);
    case FP4_LAYOUT_GPT_OSS:
        return json_pack("{s:s, s:o}", "quant_method", "mxfp4", "modules_to_not_convert",
                         ignored(s->plan));
    case FP4_LAYOUT_MLX:
        return mlx_config(s);
    default:
        return json_pack("{s:s, s:i, s:s, s:o*}", "quant_method", "libfp4", "version", 1, "format",
                         name, "kv_cache_scheme", cache_scheme(s->plan));
    }
}

/* Members are copied as text, which keeps every digit, and what Jansson would refuse. */
typedef struct object_writer {
    FILE *stream;
    const char *original;
    const char *indent;
    bool is_empty;
} object_writer;

static void begin_member(object_writer *w)
{
    fprintf(w->stream, "%s\n%s  ", w->is_empty ? "{" : ",", w->indent);
    w->is_empty = false;
}

static void end_object(const object_writer *w)
{
    fprintf(w->stream, "%s\n%s}", w->is_empty ? "{" : "", w->indent);
}

/* NOLINTNEXTLINE(misc-no-recursion): one level */
static fp4_status copy_member(void *context, const char *key, fp4_json *json)
{
    object_writer *w = context;
    const size_t start = json->member_at;
    const bool is_inner = !w->indent[0] && fp4_is_inner_config(key, json);

    if (!is_inner)
        FP4_TRY(fp4_json_value(NULL, json, FP4_MAX_CONFIG_BYTES));
    if (fp4_is_quantization_key(key))
        return FP4_OK;
    begin_member(w);
    fwrite(w->original + start, 1, json->at - start, w->stream);
    if (is_inner) {
        object_writer inner = {w->stream, w->original, "  ", true};
        FP4_TRY(fp4_json_members(json, copy_member, &inner));
        end_object(&inner);
    }
    return FP4_OK;
}

/* Releases the value. */
static fp4_status add_member(object_writer *w, const char *key, json_t *value)
{
    char *text = json_dumps(value, JSON_INDENT(2));

    json_decref(value);
    FP4_NEED(text);
    begin_member(w);
    fprintf(w->stream, "\"%s\": ", key);
    for (const char *at = text; *at; at++)
        fprintf(w->stream, *at == '\n' ? "%c  " : "%c", *at);
    free(text);
    return FP4_OK;
}

static fp4_status fill_config(object_writer *w, const fp4_plan *plan)
{
    fp4_json json = plan->model->config.json;

    json.error = plan->error;
    if (plan->model->config.mapping.size > 0)
        FP4_TRY(fp4_json_document(&json, copy_member, w));
    if (!plan->layout)
        return FP4_OK;

    const scheme s = scheme_of(plan);
    if (plan->layout == FP4_LAYOUT_MLX)
        FP4_TRY(add_member(w, "quantization", quantization_config(&s)));
    return add_member(w, "quantization_config", quantization_config(&s));
}

static fp4_status fill_modelopt_config(object_writer *w, const fp4_plan *plan)
{
    const scheme s = scheme_of(plan);

    FP4_TRY(add_member(w, "producer", modelopt_producer()));
    return add_member(w, "quantization", modelopt_own_config(&s));
}

static fp4_status write_object(const fp4_stage *stage, const fp4_plan *plan, const char *name,
                               fp4_status (*fill)(object_writer *, const fp4_plan *))
{
    fp4_sink sink;

    FP4_TRY(fp4_stage_create_like_input(&sink, stage, name));

    object_writer w = {sink.stream, (const char *)plan->model->config.mapping.bytes, "", true};
    fp4_status status = fill(&w, plan);
    end_object(&w);
    fputc('\n', sink.stream);
    if (status == FP4_OK && ftello(sink.stream) > FP4_MAX_CONFIG_BYTES)
        status = FP4_FAIL(plan->error, FP4_ERROR_LIMIT, "%s would exceed the limit of %d bytes",
                          name, FP4_MAX_CONFIG_BYTES);
    return fp4_stage_close(&sink, stage, status);
}

fp4_status fp4_write_configs(const fp4_stage *stage, const fp4_plan *plan)
{
    if (plan->layout == FP4_LAYOUT_MODELOPT)
        FP4_TRY(write_object(stage, plan, FP4_MODELOPT_CONFIG_NAME, fill_modelopt_config));
    if (!plan->layout && plan->model->config.mapping.size == 0)
        return FP4_OK;
    return write_object(stage, plan, FP4_CONFIG_NAME, fill_config);
}
