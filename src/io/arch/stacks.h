/* Which of a model's stacks of numbered layers is the language model, and where it ends. */
#ifndef FP4_IO_ARCH_STACKS_H
#define FP4_IO_ARCH_STACKS_H

#include "io/arch/family.h"

/* In a multimodal model a tower may have any name. This takes all stacks but one for towers. */
void fp4_keep_to_language_model(fp4_model *model);

/* Takes the layers beyond those that the config counts for draft layers. */
void fp4_mark_extra_layers(fp4_model *model);

/*
 * Writes the start of the language model's names that a reader drops when it loads the model
 * without its head, such as "bert.". It is empty if there is none but wrappers, or if the shorter
 * names could be taken for those of another part of the model.
 */
void fp4_find_base_prefix(fp4_name base, const fp4_model *model);

#endif
