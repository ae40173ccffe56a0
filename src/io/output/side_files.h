/*
 * Copies the files beside a model's weights that the model needs, such as its tokenizer. An output
 * is often published, so anything else stays behind unless options->copy asks for it.
 */
#ifndef FP4_IO_OUTPUT_SIDE_FILES_H
#define FP4_IO_OUTPUT_SIDE_FILES_H

#include "io/output/stage.h"

/*
 * `rewritten` lists the files that the caller writes anew from their originals, apart from the
 * weights and their index. A note names whatever is left out.
 */
fp4_status fp4_copy_side_files(const fp4_stage *stage, const char *rewritten);

#endif
