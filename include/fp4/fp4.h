/*
 * libfp4: 4-bit block formats, with the same bits on every CPU. Include this header.
 *
 * These hold for every function:
 *  - It keeps no state and starts no thread, so any number of threads may call at once.
 *  - It does not allocate, unless it has a _free() counterpart or is given no workspace.
 *  - Outputs come first, unless optional, and options last. NULL or zeroed ones mean the defaults.
 *  - Strides count bytes, and 0 means dense rows. Inputs and outputs must not overlap.
 *  - Memory passed as void * or uint8_t * needs no alignment.
 *  - The result does not depend on the backend, on how the work is split, or on the caller's
 *    floating-point mode, which is left as it was.
 *  - A call that fails writes nothing, unless its own comment says otherwise.
 */
#ifndef FP4_FP4_H
#define FP4_FP4_H

#include <fp4/advice.h>
#include <fp4/analysis.h>
#include <fp4/attention.h>
#include <fp4/codec.h>
#include <fp4/execution.h>
#include <fp4/kv_cache.h>
#include <fp4/matmul.h>
#include <fp4/quantize.h>
#include <fp4/repack.h>
#include <fp4/rotate.h>
#include <fp4/status.h>
#include <fp4/tensor.h>
#include <fp4/version.h>
#include <fp4/weights.h>

#endif
