/* What the user chooses through the environment. */
#ifndef GGML_FP4_SETTINGS_H
#define GGML_FP4_SETTINGS_H

#include <fp4/fp4.h>

typedef enum precision {
    PRECISION_DEFAULT, /* the fast kernels, but for the inputs that suffer most from them */
    PRECISION_FAST,    /* the fast kernels everywhere */
    PRECISION_GGML     /* nothing is rounded more coarsely than ggml rounds it */
} precision;

/* Constant once the backend is loaded. */
extern struct settings {
    fp4_backend isa;
    precision precision;
} settings;

/* Returns false, with a message, if a variable has a value that cannot be used. */
bool read_settings(void);

/* Tells the user that the backend is in use, and how. */
void announce(int tensors, size_t bytes);

#endif
