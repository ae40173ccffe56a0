/*
 * Handles to prepared activations, which can tell that their workspace has been used again.
 *
 * The library has no state outside the workspace, so three rules do all the work. A guard word is
 * the word at each address that is a multiple of FP4_GUARD_STRIDE.
 *
 *  1. Every call puts a seal at the first guard word of its workspace, and clears all the other
 *     guard words that it covers. That breaks any older seal among them.
 *  2. A handle is valid only while the guard words under its activations keep their checksum. That
 *     finds a later call that began in the midst of them, since it left a seal there.
 *  3. A handle carries a generation number in the bits that its seal's address leaves free. That
 *     tells apart activations that were prepared at the same address.
 */
#ifndef FP4_MATMUL_HANDLE_H
#define FP4_MATMUL_HANDLE_H

#include <fp4/matmul.h>

#define FP4_GUARD_STRIDE ((size_t)512)

typedef struct fp4_seal {
    const struct fp4_seal *self;
    size_t bytes; /* that it covers, from its own start */
    /* NULL unless the caller was given one. It is set last, so it must lie past the guard word. */
    const fp4_activations *handle;
    uint64_t checksum;
    /* Only fp4_issue_handle() touches these, so the count goes on across other calls. */
    uint64_t generation;
    uint64_t generation_check;
} fp4_seal;

/* Returns where the seal of a workspace goes. */
static inline void *fp4_first_guard_word(void *workspace)
{
    return (uint8_t *)workspace + (0 - (uintptr_t)workspace) % FP4_GUARD_STRIDE;
}

/* Ends the handles into `bytes` of memory from `seal` on. Call it before filling them in. */
void fp4_claim_workspace(fp4_seal *seal, size_t bytes);

/* Makes the handle of a claimed workspace, which has been filled from `data` to its end. */
const fp4_activations *fp4_issue_handle(fp4_seal *seal, const uint8_t *data);

/* Returns the seal of a handle, or NULL if the handle is stale. */
const fp4_seal *fp4_open_handle(const fp4_activations *handle);

#endif
