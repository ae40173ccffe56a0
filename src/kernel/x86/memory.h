/* The primitives that are the same at every width. */
#ifndef FP4_KERNEL_X86_MEMORY_H
#define FP4_KERNEL_X86_MEMORY_H

#include "kernel/simd/primitives.h"

FP4_INLINE void prefetch(uintptr_t address)
{
    _mm_prefetch((const char *)address, _MM_HINT_T0);
}

/* vi_stream() writes 16 bytes at a time, because malloc aligns to no more. */
FP4_INLINE bool can_stream_to(const void *dst)
{
    return (uintptr_t)dst % 16 == 0;
}

FP4_INLINE void finish_streaming(void)
{
    _mm_sfence();
}

#endif
