/* OpenBLAS, which the program loads only for GPTQ. */
#ifndef FP4_CLI_OPENBLAS_H
#define FP4_CLI_OPENBLAS_H

#include <fp4/calibrate.h>

/*
 * Loads it, and returns fp4_gptq() as the limits on the process allow it to run. Exits with a
 * message if it cannot run at all.
 */
fp4_gptq_function *start_openblas(void);

#endif
