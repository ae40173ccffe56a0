/* Shields arithmetic from the host's floating-point mode. */
#ifndef FP4_BASE_FPMODE_H
#define FP4_BASE_FPMODE_H

/*
 * Calls `function` with rounding to nearest, subnormals kept and traps off, then puts back the
 * thread's own mode and flags. All of the library's float arithmetic runs under this.
 */
void fp4_with_default_fpmode(void (*function)(void *), void *argument);

#endif
