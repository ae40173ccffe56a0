/* OpenBLAS, which the program loads only for GPTQ. */
#ifndef FP4_CLI_OPENBLAS_H
#define FP4_CLI_OPENBLAS_H

/* Returns OPENBLAS_NUM_THREADS, or else OpenMP's default, but no more than there are cores. */
int default_openblas_threads(void);

/*
 * Loads it and starts up to `wanted` threads, as the limits on the process allow. Returns how many
 * it uses. Exits with a message if it cannot run at all.
 */
int start_openblas(int wanted);

#endif
