/* Finds a weight's statistics in a file that names the model's layers in another way. */
#include "io/arch/roles.h"

#include "base/compiler.h"

#include <ctype.h>

/* Whole starts of names, so that a vision tower's layers are never taken for the decoder's. */
static const char *const stacks[] = {
    "blk.",
    "model.layers.",
    "layers.",
    "transformer.h.",
    "h.",
    "model.decoder.layers.",
    "decoder.layers.",
    "model.language_model.layers.",
    "language_model.model.layers.",
};

/* Converting reorders the rows of some, but no columns. */
static const struct {
    const char *gguf;
    const char *hugging_face;
} modules[] = {
    {".attn_q.weight", ".self_attn.q_proj.weight"},
    {".attn_k.weight", ".self_attn.k_proj.weight"},
    {".attn_v.weight", ".self_attn.v_proj.weight"},
    {".attn_qkv.weight", ".self_attn.qkv_proj.weight"},
    {".attn_qkv.weight", ".attn.c_attn.weight"},
    {".attn_output.weight", ".self_attn.o_proj.weight"},
    {".attn_output.weight", ".attn.c_proj.weight"},
    {".ffn_gate.weight", ".mlp.gate_proj.weight"},
    {".ffn_up.weight", ".mlp.up_proj.weight"},
    {".ffn_up.weight", ".mlp.gate_up_proj.weight"},
    {".ffn_up.weight", ".mlp.c_fc.weight"},
    {".ffn_down.weight", ".mlp.down_proj.weight"},
    {".ffn_down.weight", ".mlp.c_proj.weight"},
};

typedef struct query {
    const fp4_store *store;
    const char *layer; /* its number, and all that follows */
    int digits;
    const char *ending;
} query;

static const fp4_array *find_as(const query *q, const char *stack, const char *module)
{
    char name[2 * sizeof(fp4_name)];

    snprintf(name, sizeof name, "%s%.*s%s%s", stack, q->digits, q->layer, module, q->ending);
    return fp4_store_find(q->store, name);
}

static const fp4_array *find_in_stack(const query *q, const char *stack)
{
    const char *module = q->layer + q->digits;
    const fp4_array *found = find_as(q, stack, module);

    for (size_t i = 0; !found && i < FP4_COUNT_OF(modules); i++) {
        if (strcmp(module, modules[i].gguf) == 0)
            found = find_as(q, stack, modules[i].hugging_face);
        else if (strcmp(module, modules[i].hugging_face) == 0)
            found = find_as(q, stack, modules[i].gguf);
    }
    return found;
}

const fp4_array *fp4_find_statistic(const fp4_store *store, const char *weight, const char *ending)
{
    query q = {store, "", 0, ending};
    const fp4_array *found = find_as(&q, "", weight);

    for (size_t i = 0; i < FP4_COUNT_OF(stacks); i++)
        if (fp4_starts_with(weight, stacks[i]))
            q.layer = weight + strlen(stacks[i]);
    while (isdigit((unsigned char)q.layer[q.digits]))
        q.digits++;
    for (size_t i = 0; !found && q.digits > 0 && i < FP4_COUNT_OF(stacks); i++)
        found = find_in_stack(&q, stacks[i]);
    return found;
}
