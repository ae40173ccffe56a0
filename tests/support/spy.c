/*
 * Backends give the same bits, so results cannot show which one ran. With TEST_SPY, the linker
 * sends the library's requests for kernels, and for memory, through here. Other builds (a shared
 * library, another linker) can only assert that the backend exists.
 */
#include "support/harness.h"

#ifdef TEST_SPY

#include "kernel/kernels.h"

#include <string.h>

static const fp4_kernels *last_kernels;
static const fp4_microkernel *last_multiply;
static bool is_refusing;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
fp4_status __real_fp4_select_kernels(const fp4_kernels **kernels, fp4_backend backend);
fp4_status __wrap_fp4_select_kernels(const fp4_kernels **kernels, fp4_backend backend);

fp4_status __wrap_fp4_select_kernels(const fp4_kernels **kernels, fp4_backend backend)
{
    const fp4_status status = __real_fp4_select_kernels(kernels, backend);

    last_kernels = *kernels;
    last_multiply = NULL;
    return status;
}

const fp4_microkernel *__real_fp4_find_microkernel(const fp4_packer *packer,
                                                   fp4_arithmetic arithmetic, fp4_backend backend);
const fp4_microkernel *__wrap_fp4_find_microkernel(const fp4_packer *packer,
                                                   fp4_arithmetic arithmetic, fp4_backend backend);

const fp4_microkernel *__wrap_fp4_find_microkernel(const fp4_packer *packer,
                                                   fp4_arithmetic arithmetic, fp4_backend backend)
{
    return last_multiply = __real_fp4_find_microkernel(packer, arithmetic, backend);
}

void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);

void *__wrap_malloc(size_t size)
{
    return is_refusing ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return is_refusing ? NULL : __real_calloc(count, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

void assert_last_backend(fp4_backend backend)
{
    const fp4_kernels *scalar = &fp4_scalar_kernels;
    const bool is_scalar = backend == FP4_BACKEND_SCALAR;

    assert_non_null(last_kernels);
    /* A base backend has its family's kernels, whose name begins its own. */
    const char *ran = fp4_backend_name(last_kernels->backend);
    assert_true(strncmp(ran, fp4_backend_name(backend), strlen(ran)) == 0);
    if (last_multiply) {
        assert_int_equal(last_multiply->backend, last_kernels->backend);
        assert_int_equal(last_multiply->extension != FP4_CPU_BASELINE,
                         last_multiply->arithmetic <= FP4_INTEGER_SPANS &&
                             fp4_backend_extension(backend)[0] != '\0');
    }
    last_multiply = NULL;
    assert_int_equal(last_kernels->amax == scalar->amax, is_scalar);
    assert_int_equal(last_kernels->quantize == scalar->quantize, is_scalar);
    assert_int_equal(last_kernels->dequantize == scalar->dequantize, is_scalar);
    assert_int_equal(last_kernels->encode == scalar->encode, is_scalar);
    assert_int_equal(last_kernels->decode == scalar->decode, is_scalar);
    assert_int_equal(last_kernels->widen == scalar->widen, is_scalar);
    assert_int_equal(last_kernels->rotate == scalar->rotate, is_scalar);
    assert_int_equal(last_kernels->gemm == scalar->gemm, is_scalar);
    assert_int_equal(last_kernels->sum_rows == scalar->sum_rows, is_scalar);
    last_kernels = NULL;
}

bool refuse_allocations(bool refuse)
{
    is_refusing = refuse;
    return true;
}

#else

void assert_last_backend(fp4_backend backend)
{
    assert_true(fp4_backend_available(backend));
}

bool refuse_allocations(bool refuse)
{
    (void)refuse;
    return false;
}

#endif
