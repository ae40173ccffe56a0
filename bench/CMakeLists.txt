find_package(OpenMP QUIET COMPONENTS C)
if(NOT OpenMP_C_FOUND)
    fp4_report_missing("the benchmarks" "OpenMP (part of gcc; libomp-dev for clang)")
    return()
endif()

set(FP4_BENCH_GGML "" CACHE PATH "Where a native build of ggml is installed, to time beside libfp4")

add_library(bench_support STATIC machine.c support.c)
target_compile_definitions(bench_support PUBLIC _DEFAULT_SOURCE)
target_link_libraries(bench_support PUBLIC fp4::fp4 OpenMP::OpenMP_C ${FP4_LIBM})

# The limits to measure against get the machine's widest loads. The library gets no such help.
include(CheckCCompilerFlag)
check_c_compiler_flag(-march=native FP4_HAS_MARCH_NATIVE)
set_source_files_properties(machine.c PROPERTIES
    COMPILE_OPTIONS "-O3;$<$<BOOL:${FP4_HAS_MARCH_NATIVE}>:-march=native>")

add_executable(bench_quantize quantize.c)
target_link_libraries(bench_quantize PRIVATE bench_support)

if(FP4_BENCH_GGML)
    find_library(ggml_base ggml-base PATHS ${FP4_BENCH_GGML} PATH_SUFFIXES lib lib64
                 NO_DEFAULT_PATH NO_CACHE REQUIRED)
    target_compile_definitions(bench_quantize PRIVATE WITH_GGML)
    target_include_directories(bench_quantize SYSTEM PRIVATE ${FP4_BENCH_GGML}/include)
    target_link_libraries(bench_quantize PRIVATE ${ggml_base})
endif()
