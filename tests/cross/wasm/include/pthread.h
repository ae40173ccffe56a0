/* A thread runs to its end as soon as it is created. */
#ifndef TESTS_WASM_PTHREAD_H
#define TESTS_WASM_PTHREAD_H

#define pthread_t                                          int
#define pthread_create(thread, attributes, work, argument) ((work)(argument), *(thread) = 0)
#define pthread_join(thread, result)                       (thread)

#endif
