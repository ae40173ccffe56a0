/* The floating-point modes that a host may call the library in. */
#ifndef TESTS_HOST_MODE_H
#define TESTS_HOST_MODE_H

typedef enum host_mode {
    HOST_DEFAULT,
    HOST_FLUSH_TO_ZERO, /* subnormal inputs and results, where the CPU has such a mode */
    HOST_UPWARD,
    HOST_DOWNWARD,
    HOST_TOWARD_ZERO,
    HOST_TRAPPING, /* on every exception, where the CPU can */
    HOST_MODE_COUNT
} host_mode;

/* Allocations fail as well until it is left, since no call made in between should need one. */
void enter_host_mode(host_mode mode);

/* Asserts that the mode and the exception flags are as entered, and returns to the default. */
void leave_host_mode(void);

#endif
