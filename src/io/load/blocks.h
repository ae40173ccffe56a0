/* Brings a weight's stored codes and block scales into the order and types of an fp4_tensor. */
#ifndef FP4_IO_LOAD_BLOCKS_H
#define FP4_IO_LOAD_BLOCKS_H

#include "io/load/region.h"

/*
 * Points into the file where it can, and copies otherwise. The tensor scale is left at 1, and any
 * row scales are left for the caller to fill. Release the tensor even after a failure.
 */
fp4_status fp4_load_blocks(fp4_tensor *quantized, const fp4_model_tensor *tensor, fp4_region region,
                           bool has_row_scales);

#endif
