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

typedef enum fp4_reference {
    FP4_NAMES_FILE,
    FP4_NAMES_MODULE, /* of Python: the path is a package's, or lacks its ".py" */
    FP4_NAMES_SUBMODEL
} fp4_reference;

/* The path starts at the referrer's folder. It may have empty parts, and may lead to nothing. */
typedef fp4_status fp4_reference_visit(void *context, const char *path, fp4_reference kind);

/* Calls `visit` for all that the text of such a file, `referrer`, tells loaders to read. */
fp4_status fp4_visit_references(const char *referrer, const fp4_mapping *text,
                                fp4_reference_visit *visit, void *context);

#endif
