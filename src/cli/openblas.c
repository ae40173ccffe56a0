/*
 * As soon as OpenBLAS is loaded it starts a thread for each core, and each maps a large buffer. If
 * that fails the thread tries again for ever, and the program cannot even exit. So the program
 * does not link OpenBLAS. It loads it when GPTQ is asked for, with no threads of its own, and calls
 * it from several of ours only where there is room for their buffers. It defines the BLAS functions
 * that fp4calibrate calls, and passes the calls on.
 */
#include "openblas.h"

#include "../calibrate/blas.h"
#include "cli.h"
#include "resources.h"

#include <dlfcn.h>
#include <omp.h>
#include <stdlib.h>

/* The library itself, the calling thread's buffer, and the spare one that fp4_gptq() checks for. */
#define LEAST_BYTES (48 * MIB + 2 * FP4_BLAS_BYTES)

#ifdef OPENBLAS_SONAME

static void *library;

static void *or_exit(void *found)
{
    if (found)
        return found;
    complain(
        "cannot load OpenBLAS, which GPTQ needs: %s; --imatrix with the same file does without",
        dlerror());
    exit(EXIT_FAILURE);
}

/* A build may give the functions a prefix, through macros, which must be expanded first. */
#define QUOTED(name)   #name
#define OPENBLAS(name) (__extension__(__typeof__(name) *) or_exit(dlsym(library, QUOTED(name))))

static void load(void)
{
    /* A build of OpenBLAS on OpenMP reads the second instead. Our own OpenMP has read it. */
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    setenv("OMP_NUM_THREADS", "1", 1);
    library = or_exit(dlopen(OPENBLAS_SONAME, RTLD_NOW));
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): OpenBLAS's vary by version */
void cblas_sgemm(enum CBLAS_ORDER order, enum CBLAS_TRANSPOSE a_form, enum CBLAS_TRANSPOSE b_form,
                 blasint m, blasint n, blasint k, float alpha, const float *a, blasint lda,
                 const float *b, blasint ldb, float beta, float *c, blasint ldc)
{
    OPENBLAS(cblas_sgemm)(order, a_form, b_form, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}

void cblas_ssyrk(enum CBLAS_ORDER order, enum CBLAS_UPLO triangle, enum CBLAS_TRANSPOSE form,
                 blasint n, blasint k, float alpha, const float *a, blasint lda, float beta,
                 float *c, blasint ldc)
{
    OPENBLAS(cblas_ssyrk)(order, triangle, form, n, k, alpha, a, lda, beta, c, ldc);
}

void cblas_strsm(enum CBLAS_ORDER order, enum CBLAS_SIDE side, enum CBLAS_UPLO triangle,
                 enum CBLAS_TRANSPOSE form, enum CBLAS_DIAG diagonal, blasint m, blasint n,
                 float alpha, const float *a, blasint lda, float *b, blasint ldb)
{
    OPENBLAS(cblas_strsm)(order, side, triangle, form, diagonal, m, n, alpha, a, lda, b, ldb);
}

void spotrf_(char *triangle, blasint *side, float *a, blasint *lda, blasint *failure)
{
    OPENBLAS(spotrf_)(triangle, side, a, lda, failure);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

#else /* The build found no shared library to name, and has linked OpenBLAS after all. */

static void load(void)
{
    openblas_set_num_threads(1);
}

#endif

static void run_on_this_thread(void *pool, fp4_task *task, void *job, size_t count)
{
    (void)pool;
    for (size_t index = 0; index < count; index++)
        task(job, index);
}

/* The tasks stay the same on one thread, and so do the bytes. */
static fp4_status run_gptq_within_limits(fp4_tensor *dst, const void *src, fp4_dtype dtype,
                                         const float *hessian, const fp4_gptq_options *options)
{
    /* GPTQ keeps up to two copies of the Hessian, and two of the weights. */
    const size_t own_bytes = 2 * (dst->cols + dst->rows) * dst->cols * sizeof(float);
    const size_t buffers = (size_t)omp_get_max_threads() + 1;
    fp4_gptq_options limited = *options;

    if (!has_room_for(own_bytes + buffers * FP4_BLAS_BYTES))
        limited.parallel_for = (fp4_parallel_for){.run = run_on_this_thread};
    return fp4_gptq(dst, src, dtype, hessian, &limited);
}

fp4_gptq_function *start_openblas(void)
{
    if (!has_room_for(LEAST_BYTES)) {
        complain("out of memory%s: OpenBLAS, which GPTQ runs on, needs %zu MiB of address space; "
                 "--imatrix with the same file does without",
                 memory_limits(), LEAST_BYTES / MIB);
        exit(EXIT_FAILURE);
    }
    load();
    return run_gptq_within_limits;
}
