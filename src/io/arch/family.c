#include "io/arch/family.h"

#include "base/compiler.h"
#include "io/arch/conventions.h"

#include <ctype.h>
#include <stdlib.h>

#define MISTRAL_TYPE "params.json" /* stands for Mistral's own checkpoints, which name no type */

/* A family with no departures has a row with only its name. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#pragma GCC diagnostic ignored "-Woverlength-strings"
static const fp4_family_row transformers_rows[] = {
#include "io/arch/transformers.inc"
};
#pragma GCC diagnostic pop

static const fp4_family_row other_rows[] = {
#include "io/arch/other_readers.inc"
};

static const fp4_gguf_row gguf_rows[] = {
#include "io/arch/llama_cpp.inc"
};

bool fp4_has_mistral_names(const fp4_store *store)
{
    return fp4_store_find(store, "tok_embeddings.weight") != NULL;
}

static void add_row(fp4_family *family, const fp4_family_row *row)
{
    fp4_family_row *facts = &family->facts;
    size_t count = 0;

    while (family->rows[count] && family->rows[count] != row)
        count++;
    if (count == FP4_FAMILY_ROWS)
        return;
    family->rows[count] = row;
    facts->split_experts = facts->split_experts ? facts->split_experts : row->split_experts;
    facts->mlx_experts = facts->mlx_experts ? facts->mlx_experts : row->mlx_experts;
    facts->has_expert_stacks |= row->has_expert_stacks;
    facts->stacks_are_transposed |= row->stacks_are_transposed;
    facts->has_conv1d |= row->has_conv1d;
    facts->reads_weights_at_init |= row->reads_weights_at_init;
    facts->takes_no_packed_weights |= row->takes_no_packed_weights;
    facts->quirks |= row->quirks;
}

static void add_type(fp4_family *family, const char *type)
{
    if (!type)
        return;
    family->is_named = true;
    for (size_t i = 0; i < FP4_COUNT_OF(transformers_rows); i++) {
        if (fp4_matches_any(type, transformers_rows[i].model_types)) {
            family->is_known = true;
            add_row(family, &transformers_rows[i]);
        }
    }
    for (size_t i = 0; i < FP4_COUNT_OF(other_rows); i++)
        if (fp4_matches_any(type, other_rows[i].model_types))
            add_row(family, &other_rows[i]);
}

static void identify_gguf(fp4_family *family, const fp4_config *config)
{
    json_t *architecture = fp4_config_value(config, "general.architecture");

    family->is_named = json_is_string(architecture);
    for (size_t i = 0; i < FP4_COUNT_OF(gguf_rows); i++)
        if (fp4_json_is_any(architecture, gguf_rows[i].architecture))
            family->gguf = &gguf_rows[i];
    family->is_known = family->gguf != NULL;
    json_decref(architecture);
}

static size_t count_of(const fp4_config *config, const char *key)
{
    const double number = fp4_config_number(config, key);

    return number > 0 && number < 1e9 ? (size_t)number : 0;
}

static size_t first_draft_layer(const fp4_config *config)
{
    const size_t drafts = count_of(config, "nextn_predict_layers");

    /* GGUF counts the draft layers among the rest, and transformers does not. */
    if (config->gguf)
        return drafts > 0 && drafts < count_of(config, "block_count")
                   ? count_of(config, "block_count") - drafts
                   : SIZE_MAX;
    return count_of(config, "num_nextn_predict_layers") > 0 &&
                   count_of(config, "num_hidden_layers") > 0
               ? count_of(config, "num_hidden_layers")
               : SIZE_MAX;
}

static const char *type_in(const json_t *config)
{
    return json_string_value(json_object_get(config, "model_type"));
}

static bool has_word(const char *key, const char *words)
{
    fp4_name dotted;

    snprintf(dotted, sizeof dotted, "%s", key);
    for (char *at = strchr(dotted, '_'); at; at = strchr(at, '_'))
        *at = '.';
    return fp4_has_part(dotted, words);
}

/*
 * A diffusion model names no type, and all of its stacks are its own. So are those of an
 * encoder-decoder for speech, and of a known family that only has tokens for sounds or images.
 */
static bool hints_at_tower(const fp4_family *family, const json_t *config, const char *key)
{
    return family->is_named && has_word(key, FP4_MODALITY_WORDS) &&
           !json_is_true(json_object_get(config, "is_encoder_decoder")) &&
           !(family->is_known && has_word(key, "token"));
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the JSON, whose nesting is limited */
static void survey_keys(fp4_family *family, json_t *config)
{
    for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at)) {
        const char *key = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);

        /* Those keys are the names of modules or of classes of objects. */
        if (json_is_null(value) || json_is_false(value) ||
            fp4_matches_any(key, "*quantization* label2id"))
            continue;
        family->has_submodels |=
            json_is_object(value) &&
            (fp4_matches_any(key, FP4_LANGUAGE_KEYS) || has_word(key, FP4_SUBMODEL_WORDS));
        family->is_multimodal |= family->has_submodels || hints_at_tower(family, config, key);
        family->mentions_drafts |= has_word(key, FP4_DRAFT_WORDS);
        survey_keys(family, value);
    }
}

/* The language model's own settings come last, and so prevail. */
/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static void read_layer_count(fp4_family *family, json_t *config)
{
    const double layers = json_number_value(json_object_get(config, "num_hidden_layers"));

    if (layers >= 1 && layers < 1e9)
        family->layer_count = (size_t)layers;
    for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at))
        if (fp4_matches_any(json_object_iter_key(at), FP4_NESTING_KEYS))
            read_layer_count(family, json_object_iter_value(at));
}

/* Readers differ in which level they go by, and most take a missing key for true. */
/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static void count_ties(size_t counts[2], json_t *config)
{
    for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at)) {
        if (fp4_matches_any(json_object_iter_key(at), FP4_TIE_KEYS))
            counts[!json_is_false(json_object_iter_value(at))]++;
        if (fp4_matches_any(json_object_iter_key(at), FP4_NESTING_KEYS))
            count_ties(counts, json_object_iter_value(at));
    }
}

void fp4_identify_family(fp4_family *family, const fp4_model *model)
{
    json_t *root = model->config.main.root;
    size_t ties[2] = {0}; /* keys that are false, and true */

    *family = (fp4_family){.first_draft_layer = first_draft_layer(&model->config)};
    if (model->config.gguf)
        identify_gguf(family, &model->config);
    add_type(family, type_in(root));
    for (void *at = json_object_iter(root); at; at = json_object_iter_next(root, at)) {
        const char *key = json_object_iter_key(at);

        if (fp4_matches_any(key, FP4_LANGUAGE_KEYS))
            add_type(family, type_in(json_object_iter_value(at)));
    }
    if (root && !family->is_named && fp4_has_mistral_names(&model->store))
        add_type(family, MISTRAL_TYPE);
    survey_keys(family, root);
    read_layer_count(family, root);
    count_ties(ties, root);
    family->may_tie_head = ties[true] > 0 || ties[false] == 0;

    /* In a family that is newer than the table, expect what most of the recent ones do. */
    if (!family->is_known && !fp4_has_quirk(family, FP4_NOT_IN_TRANSFORMERS)) {
        family->facts.split_experts = FP4_EXPERTS_MERGED;
        family->facts.has_expert_stacks = true;
    }
}

/* The length of the dotted part at `text` if it is a number; otherwise 0. */
static size_t number_length(const char *text)
{
    const size_t length = strspn(text, "0123456789");

    return text[length] == '.' || !text[length] ? length : 0;
}

static const char *next_part(const char *text)
{
    text += strcspn(text, ".");
    return text + (*text == '.');
}

void fp4_split_at_layer(fp4_module_path *split, const char *name)
{
    const char *end = name + fp4_module_length(name);
    const char *number = name;
    char *out = split->path;

    while (*number && !number_length(number))
        number = next_part(number);
    split->layer = *number ? strtoul(number, NULL, 10) : SIZE_MAX;
    split->stack_length = *number && number > name ? (size_t)(number - name) - 1 : 0;
    split->rest = *number ? next_part(number) : name;

    for (const char *at = split->rest; at < end;) {
        const size_t digits = at == split->rest || at[-1] == '.' ? number_length(at) : 0;

        *out++ = (char)(digits ? '#' : *at);
        at += digits ? digits : 1;
    }
    *out = '\0';
}

const char *fp4_skip_wrappers(const char *name)
{
    while (strchr(name, '.') && fp4_end_of_part(name, FP4_WRAPPER_NAMES) == strcspn(name, ".") &&
           *name != '.')
        name = next_part(name);
    return name;
}

/* Replaces `text` if a word of the list is `mark`, that text, '>' and its replacement. */
static bool apply_renames(fp4_name text, const char *mark, const char *renames)
{
    const size_t length = strlen(text);

    for (const char *word = renames; word && *word; word += *word == ' ') {
        const char *from = word + strlen(mark);
        const char *end = word + strcspn(word, " ");

        if (fp4_starts_with(word, mark) && strncmp(from, text, length) == 0 &&
            from[length] == '>') {
            snprintf(text, sizeof(fp4_name), "%.*s", (int)(end - from - (ptrdiff_t)length - 1),
                     from + length + 1);
            return true;
        }
        word = end;
    }
    return false;
}

bool fp4_rename_module(fp4_name stack, fp4_name path, const fp4_family *family, size_t variant,
                       const char *name)
{
    const char *renames = family->rows[variant]->renames;
    fp4_module_path split;

    name = fp4_skip_wrappers(name);
    fp4_split_at_layer(&split, name);
    snprintf(stack, sizeof(fp4_name), "%.*s", (int)split.stack_length, name);
    memcpy(path, split.path, strlen(split.path) + 1);

    const bool renames_stack = split.layer != SIZE_MAX && apply_renames(stack, "^", renames);
    return apply_renames(path, "", renames) || renames_stack;
}

/* "blk.3.attn_q.weight" gives "attn_q", and "enc.blk.3.attn_q.weight" gives "enc.attn_q". */
static void gguf_word(fp4_name word, const fp4_module_path *split, const char *name)
{
    int kept = (int)split->stack_length;

    if (kept >= 3 && strncmp(name + kept - 3, "blk", 3) == 0)
        kept = kept > 3 ? kept - 4 : 0;
    snprintf(word, sizeof(fp4_name), "%.*s%s%.900s", kept, name, kept ? "." : "", split->path);
}

fp4_gguf_use fp4_gguf_use_of(const fp4_family *family, const char *name)
{
    const fp4_gguf_row *row = family->gguf;
    fp4_module_path split;
    fp4_name word;

    /* With no architecture there is no graph, and only libfp4 reads the file. */
    if (!family->is_named)
        return FP4_GGUF_TAKES_SCALE;
    fp4_split_at_layer(&split, name);
    gguf_word(word, &split, name);

    const bool is_draft = split.layer != SIZE_MAX && split.layer >= family->first_draft_layer;
    if (!fp4_ends_with(name, ".weight") || (row && fp4_matches_any(word, row->floats)))
        return FP4_GGUF_NEEDS_FLOATS;
    if (row && fp4_matches_any(word, row->scaled))
        return is_draft ? FP4_GGUF_TAKES_BLOCKS : FP4_GGUF_TAKES_SCALE;
    if ((row && fp4_matches_any(word, row->unscaled)) ||
        fp4_matches_any(word, FP4_GGUF_CONVENTIONAL_LINEARS " " FP4_GGUF_OTHER_OPERANDS))
        return FP4_GGUF_TAKES_BLOCKS;
    return FP4_GGUF_NEEDS_FLOATS;
}
