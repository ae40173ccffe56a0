/* The lists of modules in a compressed-tensors config. */
#ifndef FP4_IO_LAYOUT_TARGETS_H
#define FP4_IO_LAYOUT_TARGETS_H

#include "io/layout/modules.h"

typedef bool fp4_weight_test(const fp4_weight *weight, const void *context);

/*
 * Lists the modules of the weights that pass the test, and no others. Each is there by its exact
 * names, which vLLM can translate, and in a regular expression that allows for any wrappers, and
 * for a model that is loaded without its head.
 */
json_t *fp4_list_targets(const fp4_checkpoint *checkpoint, fp4_weight_test *is_listed,
                         const void *context);

#endif
