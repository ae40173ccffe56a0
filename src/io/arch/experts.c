#include "io/arch/experts.h"

#include "base/compiler.h"
#include "io/container/file.h"

#include <stdlib.h>

#define ANY_STACK   "*expert* *_exps.weight *switch_mlp* *moe* *mlp1_weight *mlp2_weight"
#define ARIA_STACKS "*experts.fc1.weight *experts.fc2.weight"

#define MODULES(parent)                                                                            \
    {                                                                                              \
        parent "gate_proj.weight", parent "up_proj.weight", parent "down_proj.weight"              \
    }

const fp4_expert_form fp4_split_form = {"split", MODULES("experts.#.")};
const fp4_expert_form fp4_switch_form = {"switch_mlp", MODULES("switch_mlp.")};
const fp4_expert_form fp4_stacked_form = {
    "stacked", {NULL, "experts.up_proj", "experts.down_proj", "experts.gate_up_proj"}};

static const fp4_expert_form mixtral_form = {
    "mixtral", {"experts.#.w1.weight", "experts.#.w3.weight", "experts.#.w2.weight"}};
static const fp4_expert_form granite_form = {
    "granite", {NULL, NULL, "output_linear.weight", "input_linear.weight"}};
static const fp4_expert_form glu_form = {"switch_glu", MODULES("experts.switch_glu.")};
static const fp4_expert_form fc_form = {"switch_fc",
                                        {NULL, "switch_mlp.fc1.weight", "switch_mlp.fc2.weight"}};
static const fp4_expert_form modules_form = {"stacked_modules", MODULES("experts.")};
static const fp4_expert_form step_form = {"step", MODULES("")};

/* Step's names are the ends of others', so they come last. */
static const fp4_expert_form *const forms[] = {&fp4_split_form, &mixtral_form,    &fp4_stacked_form,
                                               &granite_form,   &fp4_switch_form, &glu_form,
                                               &fc_form,        &modules_form,    &step_form};

const fp4_expert_form *fp4_expert_form_named(const char *name)
{
    for (size_t i = 0; name && i < FP4_COUNT_OF(forms); i++)
        if (strcmp(forms[i]->name, name) == 0)
            return forms[i];
    return NULL;
}

bool fp4_form_is_split(const fp4_expert_form *form)
{
    return strchr(form->endings[FP4_PROJECTION_DOWN], '#') != NULL;
}

/* Compares backwards from the end of the name. */
static bool match_ending(fp4_expert_name *parsed, const char *name, const char *ending)
{
    size_t at = strlen(name);

    parsed->expert = 0;
    for (size_t i = strlen(ending); i-- > 0;) {
        const size_t before = at;

        while (ending[i] == '#' && at > 0 && name[at - 1] >= '0' && name[at - 1] <= '9')
            at--;
        if (ending[i] == '#' ? at == before : at == 0 || name[--at] != ending[i])
            return false;
        if (ending[i] == '#')
            parsed->expert = strtoul(name + at, NULL, 10);
    }
    parsed->block_length = at;
    return at == 0 || name[at - 1] == '.';
}

bool fp4_parse_expert_name(fp4_expert_name *parsed, const char *name, size_t rank)
{
    if (rank != 3 && (rank != 2 || !fp4_is_one_expert(name)))
        return false;
    for (size_t i = 0; i < FP4_COUNT_OF(forms); i++) {
        parsed->form = forms[i];
        if (fp4_form_is_split(forms[i]) != (rank == 2))
            continue;
        for (parsed->projection = 0; parsed->projection < FP4_PROJECTION_COUNT;
             parsed->projection++)
            if (forms[i]->endings[parsed->projection] &&
                match_ending(parsed, name, forms[i]->endings[parsed->projection]))
                return rank == 2 || fp4_is_expert_stack(name, rank);
    }
    return false;
}

bool fp4_entry_expert_place(fp4_expert_place *place, const fp4_entry *entry)
{
    fp4_expert_name parsed;

    if (!place || !entry || !fp4_parse_expert_name(&parsed, entry->name, entry->rank))
        return false;
    *place = (fp4_expert_place){parsed.block_length, parsed.projection, parsed.expert};
    return true;
}

bool fp4_make_expert_name(fp4_name made, const fp4_expert_name *parsed, const char *name)
{
    const char *ending = parsed->form->endings[parsed->projection];
    const int block = (int)parsed->block_length;
    const int before = (int)strcspn(ending, "#");

    return (ending[before] ? snprintf(made, sizeof(fp4_name), "%.*s%.*s%zu%s", block, name, before,
                                      ending, parsed->expert, ending + before + 1)
                           : snprintf(made, sizeof(fp4_name), "%.*s%s", block, name, ending)) <
           (int)sizeof(fp4_name);
}

bool fp4_is_expert_stack(const char *name, size_t rank)
{
    return rank == 3 && fp4_matches_any(name, ANY_STACK) && !strstr(name, "conv") &&
           fp4_matches_any(name, "*weight *_proj");
}

bool fp4_is_flat_expert_stack(const char *name, size_t rank)
{
    return rank == 2 && strstr(name, ".experts.mlp.");
}

bool fp4_is_one_expert(const char *name)
{
    return strstr(name, ".experts.") || fp4_starts_with(name, "experts.");
}

/* The first projection has twice as many outputs as the second has inputs. */
static bool are_transposed(const fp4_store *store, const char *name, const char *first,
                           const char *second)
{
    const char *own = fp4_ends_with(name, first) ? first : second;
    const fp4_array *arrays[2];

    if (!fp4_ends_with(name, own))
        return false;
    for (size_t i = 0; i < 2; i++) {
        fp4_name sibling;

        snprintf(sibling, sizeof sibling, "%.*s%s", (int)(strlen(name) - strlen(own)), name,
                 i ? second : first);
        arrays[i] = fp4_store_find(store, sibling);
        if (!arrays[i] || arrays[i]->rank != 3)
            return false;
    }
    return arrays[0]->shape[2] == 2 * arrays[1]->shape[1] &&
           arrays[0]->shape[1] == arrays[1]->shape[2];
}

const char *fp4_transposed_stacks(const fp4_store *store, const char *name)
{
    if (are_transposed(store, name, "experts.gate_up_proj", "experts.down_proj"))
        return FP4_STACK_NAMES;
    return are_transposed(store, name, "experts.fc1.weight", "experts.fc2.weight") ? ARIA_STACKS
                                                                                   : NULL;
}
