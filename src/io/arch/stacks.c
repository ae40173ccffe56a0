#include "io/arch/stacks.h"

#include "base/compiler.h"
#include "io/arch/conventions.h"

/* The signs that a stack is the language model, weakest first. */
typedef enum evidence {
    NO_EVIDENCE,
    BESIDE_TOKENS,            /* it has the same parent as a token embedding */
    BESIDE_TOKENS_IN_WRAPPER, /* and that parent is the usual one, such as `model` */
    CALLED_LANGUAGE
} evidence;

typedef struct layer_stack {
    const char *name; /* of its first weight */
    size_t length;
    double values;
    evidence evidence;
} layer_stack;

static bool is_in_stack(const layer_stack *stack, const char *name)
{
    return strncmp(name, stack->name, stack->length + 1) == 0;
}

static bool is_likelier(const layer_stack *a, const layer_stack *b)
{
    return a->evidence != b->evidence ? a->evidence > b->evidence : a->values > b->values;
}

static evidence evidence_beside(const fp4_model *model, const char *name, size_t stack_length)
{
    static const char *const tables[] = {FP4_TOKEN_TABLES};
    fp4_name parent;

    snprintf(parent, sizeof parent, "%.*s", (int)stack_length, name);
    parent[fp4_parent_length(parent)] = '\0';
    for (size_t i = 0; i < FP4_COUNT_OF(tables); i++) {
        char table[2 * sizeof(fp4_name)];

        snprintf(table, sizeof table, "%s%s.weight", parent, tables[i]);
        if (fp4_model_find(model, table))
            return !*parent || fp4_matches_any(parent, "model. *.model. transformer.")
                       ? BESIDE_TOKENS_IN_WRAPPER
                       : BESIDE_TOKENS;
    }
    return NO_EVIDENCE;
}

/* The encoder and the decoder of a model that is called the language model count together. */
static layer_stack stack_of(const fp4_model *model, const char *name)
{
    const size_t called = fp4_end_of_part(name, FP4_LANGUAGE_NAMES);
    fp4_module_path split;

    if (called > 0)
        return (layer_stack){name, called, 0, CALLED_LANGUAGE};
    fp4_split_at_layer(&split, name);
    return (layer_stack){name, split.stack_length, 0,
                         split.stack_length > 0 ? evidence_beside(model, name, split.stack_length)
                                                : NO_EVIDENCE};
}

void fp4_keep_to_language_model(fp4_model *model)
{
    layer_stack best = {.name = ""};
    layer_stack stack = best;

    for (const fp4_model_tensor *tensor = model->tensors;
         tensor < model->tensors + model->tensor_count; tensor++) {
        if (tensor->entry.role != FP4_ROLE_LINEAR)
            continue;
        if (!is_in_stack(&stack, tensor->entry.name))
            stack = stack_of(model, tensor->entry.name);
        stack.values += (double)fp4_entry_values(&tensor->entry);
        best = is_likelier(&stack, &best) ? stack : best;
    }
    if (best.length == 0)
        return;
    for (fp4_model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++)
        if (tensor->entry.role == FP4_ROLE_LINEAR && !is_in_stack(&best, tensor->entry.name))
            tensor->entry.role = FP4_ROLE_TOWER;
}

/* Returns false unless all the linear layers are in one stack. */
static bool find_only_stack(layer_stack *stack, const fp4_model *model)
{
    *stack = (layer_stack){0};
    for (const fp4_model_tensor *tensor = model->tensors;
         tensor < model->tensors + model->tensor_count; tensor++) {
        fp4_module_path split;

        if (tensor->entry.role != FP4_ROLE_LINEAR)
            continue;
        fp4_split_at_layer(&split, tensor->entry.name);
        if (!stack->name)
            *stack = (layer_stack){.name = tensor->entry.name, .length = split.stack_length};
        if (split.stack_length == 0 || !is_in_stack(stack, tensor->entry.name))
            return false;
    }
    return stack->name != NULL;
}

/* SIZE_MAX for a tensor outside the stack. */
static size_t layer_in(const layer_stack *stack, const fp4_model_tensor *tensor)
{
    fp4_module_path split;

    if (!is_in_stack(stack, tensor->entry.name))
        return SIZE_MAX;
    fp4_split_at_layer(&split, tensor->entry.name);
    return split.layer;
}

void fp4_mark_extra_layers(fp4_model *model)
{
    const size_t count = model->family->layer_count;
    size_t first = SIZE_MAX;
    size_t last = 0;
    layer_stack stack;

    /* With an encoder and a decoder, the count may be that of either. */
    if (count == 0 || !find_only_stack(&stack, model))
        return;
    for (const fp4_model_tensor *tensor = model->tensors;
         tensor < model->tensors + model->tensor_count; tensor++) {
        const size_t layer = layer_in(&stack, tensor);

        first = layer < first ? layer : first;
        last = layer != SIZE_MAX && layer > last ? layer : last;
    }

    /* Some families number from 1, and some give a layer's attention and its MLP a number each. */
    if (first > 0 || (last > count && last + 1 >= 2 * count && !model->family->mentions_drafts))
        return;
    for (fp4_model_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++) {
        const size_t layer = layer_in(&stack, tensor);
        fp4_entry *entry = &tensor->entry;

        if (layer != SIZE_MAX && layer >= count &&
            (entry->role == FP4_ROLE_LINEAR || entry->role == FP4_ROLE_INDEXER ||
             (entry->role == FP4_ROLE_OTHER && entry->rank == 2)))
            entry->role = FP4_ROLE_DRAFT;
    }
}

static const char *after_first_part(const char *name)
{
    const char *dot = strchr(name, '.');

    return dot ? dot + 1 : name;
}

/* Whether, apart from wrappers, `name` is that of a module of the stack. */
static bool reaches(const char *name, const char *stack)
{
    return fp4_starts_with(fp4_skip_wrappers(name), fp4_skip_wrappers(stack));
}

void fp4_find_base_prefix(fp4_name base, const fp4_model *model)
{
    const fp4_model_tensor *const end = model->tensors + model->tensor_count;
    const fp4_model_tensor *tensor = model->tensors;
    fp4_module_path split;
    fp4_name stack;

    *base = '\0';
    while (tensor < end && tensor->entry.role != FP4_ROLE_LINEAR)
        tensor++;
    if (tensor == end || fp4_skip_wrappers(tensor->entry.name) != tensor->entry.name)
        return;

    const char *first = tensor->entry.name;
    const size_t length = (size_t)(after_first_part(first) - first);

    fp4_split_at_layer(&split, first);
    if (split.stack_length <= length)
        return;
    snprintf(stack, sizeof stack, "%.*s", (int)(split.stack_length + 1 - length), first + length);
    for (tensor = model->tensors; tensor < end; tensor++) {
        const char *name = tensor->entry.name;
        char twin[2 * sizeof(fp4_name)];

        if (strncmp(name, first, length) == 0)
            continue;
        snprintf(twin, sizeof twin, "%.*s%s", (int)length, first, fp4_skip_wrappers(name));

        /* A tower may be loaded alone too, without its own first part. */
        if (reaches(name, stack) || fp4_model_find(model, twin) ||
            (tensor->entry.role != FP4_ROLE_DRAFT && reaches(after_first_part(name), stack)))
            return;
    }
    snprintf(base, sizeof(fp4_name), "%.*s", (int)length, first);
}
