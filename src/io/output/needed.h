/* Which of the files beside a model's weights its loaders read. */
#ifndef FP4_IO_OUTPUT_NEEDED_H
#define FP4_IO_OUTPUT_NEEDED_H

#include "io/util/files.h"

/*
 * Whether loaders look for a file or folder of this name, or it is the model card or a licence. A
 * submodel, such as a sentence transformer's pooling layer, needs its own weights too.
 */
bool fp4_is_loaded_by_name(const char *name, bool is_in_submodel);

/* Whether a needed file of this name can make others needed, by naming them. */
bool fp4_can_refer(const char *name);

/* Whether the text of such a file, `referrer`, tells loaders to read its neighbour `name`. */
bool fp4_refers_to(const char *referrer, const fp4_mapping *text, const char *name, bool is_folder);

#endif
