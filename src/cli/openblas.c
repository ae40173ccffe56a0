/*
 * As soon as OpenBLAS is loaded it starts a thread for each core, and each maps a large buffer. If
 * that fails the thread tries again for ever, and the program cannot even exit. So the program
 * does not link OpenBLAS. It loads it when GPTQ is asked for, with one thread, and adds only the
 * threads that there is room for. It defines the BLAS functions that fp4calibrate calls, and passes
 * the calls on.
 */
#include "openblas.h"

#include "../calibrate/blas.h"
#include "cli.h"
#include "resources.h"

#include <dlfcn.h>
#include <omp.h>
#include <stdlib.h>

#define BUFFER_BYTES (128 * MIB)

/* The library itself, the calling thread's buffer, and the spare one that fp4_gptq() checks for. */
#define LEAST_BYTES (64 * MIB + 2 * BUFFER_BYTES)

/* OpenBLAS shares a vector between all of its threads once it has more than 10,000 values. */
#define SHARED_LENGTH (1 << 14)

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

#define OPENBLAS(name) name

static void load(void)
{
}

#endif

/* A thread maps its buffer before its first work. That must happen before the model takes room. */
static void wait_for_threads(void)
{
    float *zeros = checked(calloc(2, SHARED_LENGTH * sizeof *zeros));

    OPENBLAS(cblas_saxpy)(SHARED_LENGTH, 1, zeros, 1, zeros + SHARED_LENGTH, 1);
    free(zeros);
}

int default_openblas_threads(void)
{
    const char *setting = getenv("OPENBLAS_NUM_THREADS");
    const long asked = setting ? strtol(setting, NULL, 10) : 0;
    const int usual = omp_get_max_threads();
    const int cores = omp_get_num_procs();
    const long threads = asked > 0 ? asked : usual;

    return threads < cores ? (int)threads : cores;
}

int start_openblas(int wanted)
{
    if (!has_room_for(LEAST_BYTES)) {
        complain("out of memory%s: OpenBLAS, which GPTQ runs on, needs %zu MiB of address space; "
                 "--imatrix with the same file does without",
                 memory_limits(), LEAST_BYTES / MIB);
        exit(EXIT_FAILURE);
    }
    load();

    /* Each thread must leave as much for the model as it takes for its buffer. */
    const int threads = count_possible_threads(wanted, 2 * BUFFER_BYTES);
    OPENBLAS(openblas_set_num_threads)(threads);
    wait_for_threads();
    return threads;
}
