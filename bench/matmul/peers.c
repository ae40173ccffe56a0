#include "peers.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

contender_kind ggml_kind;
contender_kind ik_kind;
contender_kind onnxruntime_kind;
contender_kind openblas_kind;

static bool has_only_avx2(fp4_backend backend)
{
    return (backend == FP4_BACKEND_AVX2 || backend == FP4_BACKEND_AVX2_BASE) &&
           fp4_backend_extension(backend)[0] == '\0';
}

bool is_avx2_alone(void)
{
    return has_only_avx2(chosen_backend());
}

static void open_peer(contender_kind *kind, const char *name, const char *module)
{
    if (module[0] == '\0') {
        printf("%s: not in this build\n", name);
        return;
    }

    void *handle = dlopen(module, RTLD_LAZY | RTLD_LOCAL);
    const contender_kind *exported = handle ? dlsym(handle, "peer_kind") : NULL;

    if (!exported)
        fail(dlerror());
    *kind = *exported;
    printf("%s: %s\n", name, kind->describe());
}

/* OpenBLAS picks its kernels as it loads, and picks slow ones for a CPU newer than itself. */
static void match_openblas_to_backend(void)
{
    const fp4_backend backend = chosen_backend();

    unsetenv("OPENBLAS_L2_SIZE");
    setenv("OPENBLAS_NUM_THREADS", "1", true);
    if (backend == FP4_BACKEND_AVX512 || backend == FP4_BACKEND_AVX512_BASE)
        setenv("OPENBLAS_CORETYPE", "SkylakeX", true);
    if (backend == FP4_BACKEND_AVX2 || backend == FP4_BACKEND_AVX2_BASE)
        setenv("OPENBLAS_CORETYPE", "Haswell", true);
}

void open_peers(void)
{
    if (is_avx2_alone() && !has_only_avx2(fp4_backend_default())) {
        open_peer(&ggml_kind, "ggml, held to AVX2", GGML_AVX2_MODULE);
        open_peer(&ik_kind, "ik_llama.cpp, held to AVX2", IK_AVX2_MODULE);
        printf("ONNX Runtime: left out, since it cannot be held to AVX2\n");
    } else {
        open_peer(&ggml_kind, "ggml", GGML_MODULE);
        open_peer(&ik_kind, "ik_llama.cpp", IK_MODULE);
        setenv("ORT_DISABLE_TELEMETRY", "1", true); /* it would report its use over the network */
        open_peer(&onnxruntime_kind, "ONNX Runtime", ONNXRUNTIME_MODULE);
    }
    match_openblas_to_backend();
    open_peer(&openblas_kind, "OpenBLAS", OPENBLAS_MODULE);
    fflush(stdout);
}
