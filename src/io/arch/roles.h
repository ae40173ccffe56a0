/* What tensors are for. Files do not say, so this goes by their names and by the family. */
#ifndef FP4_IO_ARCH_ROLES_H
#define FP4_IO_ARCH_ROLES_H

#include "io/arch/family.h"

/* Sets each tensor's role and orientation, and model->transposed. */
void fp4_assign_roles(fp4_model *model);

/* Whether the role is that of a linear layer, in the language model or outside it. */
static inline bool fp4_role_is_linear(fp4_role role)
{
    return role == FP4_ROLE_LINEAR || role >= FP4_ROLE_TOWER;
}

/* Whether a name, on its own, shows a tensor to be of an output head, a tower or a draft head. */
bool fp4_is_attachment_name(const char *name);

/* Whether it is that of an adapter, or of some statistic or optimizer state of a weight. */
bool fp4_is_beside_model(const char *name);

/*
 * For a weight of a tower or a draft head: the length of the start of its name that all of that
 * part's weights share, such as "model.visual". It is 0 if there is none.
 */
size_t fp4_submodel_length(const fp4_entry *entry);

/* Whether it is a layer's matrix that stays in floats only because its name says nothing. */
bool fp4_is_of_unknown_use(const fp4_model *model, const fp4_entry *entry);

/* Whether it is one of GGUF's tables with a row for each token: the embeddings, or the head. */
bool fp4_is_token_table(const fp4_entry *entry);

/* Whether MLX splits this weight as it loads, which it can do only in floats. */
bool fp4_mlx_needs_floats(const fp4_entry *entry);

/* Whether a weight, or a stack of experts, has a bias beside it. */
bool fp4_has_bias(const fp4_model *model, const char *name);

/* The names that readers give the output head, which a file lacks if that is tied. */
#define FP4_USUAL_HEAD "lm_head"
#define FP4_GGUF_HEAD  "output"

/* The array that has `ending` after any name of this weight; NULL if there is none. */
const fp4_array *fp4_find_statistic(const fp4_store *store, const char *weight, const char *ending);

#endif
