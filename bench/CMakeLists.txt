find_package(OpenMP QUIET COMPONENTS C)
if(NOT OpenMP_C_FOUND)
    fp4_report_missing("the benchmarks" "OpenMP (part of gcc; libomp-dev for clang)")
    return()
endif()

set(FP4_BENCH_GGML "" CACHE PATH "Where a native build of ggml is installed, to time beside libfp4")
set(FP4_BENCH_IK "" CACHE PATH "The same for ik_llama.cpp")
set(FP4_BENCH_ONNXRUNTIME "" CACHE PATH "The same for ONNX Runtime, 1.22 or later")
set(FP4_BENCH_GGML_AVX2 "" CACHE PATH "A build of ggml for AVX2 without VNNI, to time beside avx2-base")
set(FP4_BENCH_IK_AVX2 "" CACHE PATH "The same for ik_llama.cpp")
set(FP4_BENCH_LLAMA_CPP "" CACHE PATH "A native, shared build of llama.cpp, for bench_attention")

add_library(bench_support STATIC machine.c support.c)
set_target_properties(bench_support PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_definitions(bench_support PUBLIC _DEFAULT_SOURCE)
target_include_directories(bench_support PUBLIC .)
target_link_libraries(bench_support PUBLIC fp4::fp4 OpenMP::OpenMP_C ${FP4_LIBM})

# The limits to measure against get the machine's widest loads. The library gets no such help.
include(CheckCCompilerFlag)
check_c_compiler_flag(-march=native FP4_HAS_MARCH_NATIVE)
set_source_files_properties(machine.c PROPERTIES
    COMPILE_OPTIONS "-O3;$<$<BOOL:${FP4_HAS_MARCH_NATIVE}>:-march=native>")

add_executable(bench_quantize quantize.c)
target_link_libraries(bench_quantize PRIVATE bench_support)

add_executable(bench_family family.c)
target_link_libraries(bench_family PRIVATE bench_support)

add_executable(bench_runtime runtime.c)
target_link_libraries(bench_runtime PRIVATE bench_support)

add_executable(bench_builds builds.c)
target_link_libraries(bench_builds PRIVATE bench_support ${CMAKE_DL_LIBS})

# Links `target` with the named libraries of the peer installed under `prefix`.
function(link_peer target prefix)
    target_include_directories(${target} SYSTEM PRIVATE ${prefix}/include)
    foreach(name ${ARGN})
        find_library(${name}_file ${name} PATHS ${prefix} PATH_SUFFIXES lib lib64
                     NO_DEFAULT_PATH NO_CACHE REQUIRED)
        target_link_libraries(${target} PRIVATE ${${name}_file})
    endforeach()
endfunction()

if(FP4_BENCH_GGML)
    target_compile_definitions(bench_quantize PRIVATE WITH_GGML)
    link_peer(bench_quantize ${FP4_BENCH_GGML} ggml-base)
endif()

add_executable(bench_backends backends.c matmul/libfp4.c)
target_link_libraries(bench_backends PRIVATE bench_support)

add_subdirectory(matmul)

if(FP4_BENCH_LLAMA_CPP)
    load_cache(${FP4_BENCH_LLAMA_CPP} READ_WITH_PREFIX peer_ ggml_SOURCE_DIR)
    add_executable(bench_attention kv/main.c kv/peer_ggml.c)
    target_include_directories(bench_attention SYSTEM PRIVATE ${peer_ggml_SOURCE_DIR}/include)
    target_link_directories(bench_attention PRIVATE ${FP4_BENCH_LLAMA_CPP}/bin)
    target_link_libraries(bench_attention PRIVATE bench_support -lggml-cpu -lggml-base)
endif()

if(NOT OPENBLAS_FOUND)
    fp4_report_missing("the benchmarks against OpenBLAS" "pkg-config and libopenblas-dev")
elseif(TARGET fp4calibrate AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT BUILD_SHARED_LIBS)
    add_executable(bench_gptq gptq.c)
    target_link_libraries(bench_gptq PRIVATE bench_support fp4::calibrate PkgConfig::OPENBLAS)
endif()
