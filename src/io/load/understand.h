/* Tells what the arrays of a model's files are. */
#ifndef FP4_IO_LOAD_UNDERSTAND_H
#define FP4_IO_LOAD_UNDERSTAND_H

#include "io/model/model.h"

/* Reads the config, joins the arrays into tensors, and gives each its role. */
fp4_status fp4_understand_model(fp4_model *model, fp4_io_error *error);

#endif
