/* Weights that readers join into one layer, such as attention's q, k and v. */
#ifndef FP4_IO_ARCH_FUSION_H
#define FP4_IO_ARCH_FUSION_H

#include "io/util/names.h"

/*
 * Weights may be fused if they have the same parent module and the same input size, and if this
 * gives them the same number, other than 0. They must then share their tensor scale.
 */
int fp4_fusion_class(const fp4_entry *entry, const char *name);

/*
 * The last part of vLLM's name for the layer that starts with this weight; NULL if there is none.
 */
const char *fp4_fused_name(const char *name);

#endif
