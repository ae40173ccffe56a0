find_package(Threads QUIET)
set(FP4_CMOCKA_SOURCE "" CACHE PATH "cmocka's source, for a target that has no package of it")
if(FP4_CMOCKA_SOURCE)
    include(cross/cmocka.cmake)
elseif(PKG_CONFIG_FOUND)
    pkg_check_modules(CMOCKA QUIET IMPORTED_TARGET cmocka)
    if(CMOCKA_FOUND) # but when cross-compiling, it may be the host's
        include(CheckLibraryExists)
        check_library_exists(PkgConfig::CMOCKA _cmocka_run_group_tests "" FP4_CMOCKA_LINKS)
    endif()
    if(FP4_CMOCKA_LINKS)
        add_library(cmocka ALIAS PkgConfig::CMOCKA)
    endif()
endif()
if(NOT TARGET cmocka)
    fp4_report_missing("the tests" "pkg-config and libcmocka-dev, or FP4_CMOCKA_SOURCE")
    return()
endif()

set(FP4_LLAMA_CPP_BUILD "" CACHE PATH "A build of FP4_LLAMA_CPP, to test the backend with")
option(FP4_TEST_WITH_CXX "Run the tests that use outside projects and CUDA's headers" ON)
option(FP4_TEST_MORE_BUILDS "Add slow tests of other people's builds, labelled 'builds'" OFF)
option(FP4_TEST_EXHAUSTIVE "Add tests over all 2^32 floats, labelled 'exhaustive'" OFF)

set(simd_backends avx2 avx512 neon portable)
set(matmul_backends scalar ${simd_backends} avx2-base avx512-base neon-base)

add_library(test_support STATIC
    support/attention.c
    support/buffers.c
    support/family.c
    support/harness.c
    support/host_mode.c
    support/inputs.c
    support/operands.c
    support/oracle.c
    support/pool.c
    support/spy.c
    support/sweep.c)
target_include_directories(test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_support PUBLIC _DEFAULT_SOURCE __USE_MINGW_ANSI_STDIO=1
    $<$<BOOL:${FP4_SIMD}>:TEST_WITH_SIMD>
    PRIVATE TEST_DATA_DIR="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(test_support PUBLIC fp4::fp4 cmocka Threads::Threads ${FP4_LIBM})
if(OPENBLAS_FOUND)
    target_compile_definitions(test_support PUBLIC TEST_WITH_OPENBLAS)
    target_link_libraries(test_support PUBLIC PkgConfig::OPENBLAS)
else()
    fp4_report_missing("the comparisons with OpenBLAS" "libopenblas-dev")
endif()
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT BUILD_SHARED_LIBS)
    target_compile_definitions(test_support PRIVATE TEST_SPY)
    target_link_options(test_support INTERFACE
        LINKER:--wrap=fp4_select_kernels,--undefined=__wrap_fp4_select_kernels
        LINKER:--wrap=fp4_find_microkernel,--wrap=malloc,--wrap=calloc)
endif()

# Builds test_<name>.c and runs it once, or once for each of BACKENDS, which labels the run.
function(add_test_program name)
    cmake_parse_arguments(PARSE_ARGV 1 arg SWEEPS "" "BACKENDS;LABELS;LIBRARIES")
    add_executable(test_${name} test_${name}.c)
    target_link_libraries(test_${name} PRIVATE test_support ${arg_LIBRARIES})

    list(TRANSFORM arg_BACKENDS PREPEND ${name}. OUTPUT_VARIABLE runs)
    if(NOT runs)
        set(runs ${name})
    endif()
    foreach(run backend IN ZIP_LISTS runs arg_BACKENDS)
        add_test(NAME ${run} COMMAND test_${name} ${backend})
        set_tests_properties(${run} PROPERTIES SKIP_RETURN_CODE 77 LABELS "${backend};${arg_LABELS}"
            ENVIRONMENT ASAN_OPTIONS=allocator_may_return_null=1)
        if(arg_SWEEPS AND FP4_TEST_EXHAUSTIVE)
            add_test(NAME ${run}.exhaustive COMMAND test_${name} ${backend})
            set_tests_properties(${run}.exhaustive PROPERTIES SKIP_RETURN_CODE 77
                ENVIRONMENT FP4_EXHAUSTIVE=1 LABELS exhaustive)
        endif()
    endforeach()
endfunction()

add_test_program(advice)
add_test_program(arguments)
add_test_program(version)
add_test_program(detection LABELS multiplying ${simd_backends})
add_test_program(accuracy BACKENDS scalar ${simd_backends})
add_test_program(attention BACKENDS ${matmul_backends} LABELS multiplying)
add_test_program(kv_cache)
add_test_program(kv_arguments)
add_test_program(near_ties BACKENDS ${simd_backends})
add_test_program(family BACKENDS scalar ${simd_backends})
add_test_program(hashes BACKENDS ${matmul_backends} LABELS multiplying)
add_test_program(int8 BACKENDS scalar ${simd_backends})
add_test_program(not_finite BACKENDS scalar ${simd_backends})
add_test_program(pitfalls BACKENDS scalar ${simd_backends})
add_test_program(portable LABELS portable)
add_test_program(experts BACKENDS scalar ${simd_backends})
add_test_program(epilogue BACKENDS scalar ${simd_backends})
add_test_program(invalid_weights BACKENDS ${matmul_backends} LABELS multiplying)
add_test_program(math SWEEPS)
if(NOT BUILD_SHARED_LIBS) # which hides the table
    add_test_program(microkernels BACKENDS ${simd_backends} LABELS multiplying)
endif()
add_test_program(packing BACKENDS scalar ${simd_backends})
add_test_program(matmul_arguments)
add_test_program(matmul_pitfalls BACKENDS ${matmul_backends} LABELS multiplying)
add_test_program(matmul BACKENDS ${matmul_backends} LABELS multiplying)
add_test_program(repack)
add_test_program(rows BACKENDS scalar ${simd_backends})
add_test_program(quotients BACKENDS ${simd_backends} SWEEPS)
add_test_program(rounding BACKENDS scalar ${simd_backends} SWEEPS)
add_test_program(same_bits BACKENDS scalar ${simd_backends})
add_test_program(search BACKENDS scalar ${simd_backends})
add_test_program(small_stack BACKENDS scalar ${simd_backends})
if(CMAKE_SYSTEM_NAME STREQUAL "Linux") # glibc would take OpenBLAS's 60 KB of TLS from the stack
    target_link_options(test_small_stack PRIVATE LINKER:--as-needed)
endif()
if(CMAKE_C_FLAGS MATCHES "sanitize=address")
    target_compile_definitions(test_small_stack PRIVATE TEST_SANITIZED)
endif()
add_test_program(transforms BACKENDS scalar ${simd_backends})
add_test_program(vectors BACKENDS scalar ${simd_backends})
add_test_program(weights BACKENDS scalar ${simd_backends})

if(TARGET fp4calibrate)
    add_test_program(calibrate LIBRARIES fp4::calibrate)
    add_test_program(solvers LIBRARIES fp4::calibrate)
endif()
if(TARGET fp4io)
    add_subdirectory(io)
endif()
# A sanitizer reserves terabytes of address space, and so cannot start under any limit.
if(TARGET fp4_cli AND CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING
   AND NOT CMAKE_C_FLAGS MATCHES "sanitize")
    add_test_program(limits LIBRARIES file_support)
    add_dependencies(test_limits fp4_cli)
    set(caller "")
    if(TARGET fp4calibrate)
        add_executable(calibrate_caller support/calibrate_caller.c)
        target_link_libraries(calibrate_caller PRIVATE fp4::calibrate)
        add_dependencies(test_limits calibrate_caller)
        set(caller $<TARGET_FILE:calibrate_caller>)
    endif()
    target_compile_definitions(test_limits PRIVATE FP4_PROGRAM="$<TARGET_FILE:fp4_cli>"
        HAS_GPTQ=$<TARGET_EXISTS:fp4calibrate> CALIBRATE_CALLER="${caller}")
endif()
if(TARGET ggml-fp4 AND FP4_LLAMA_CPP_BUILD)
    add_subdirectory(llama-cpp)
endif()

if(TARGET compare_formats)
    add_test(NAME example.compare_formats COMMAND compare_formats)
    set_tests_properties(example.compare_formats PROPERTIES PASS_REGULAR_EXPRESSION
        "MXFP4 +4.25 +18.[78].*NVFP4 +4.50 +20.4.*Six +4.50 +21.2.*NVINT4 +4.50 +21.[23].*IF4 +4.50 +22.[01]")
endif()

if(TARGET linear_layer)
    add_test(NAME example.linear_layer COMMAND linear_layer)
    set_tests_properties(example.linear_layer PROPERTIES PASS_REGULAR_EXPRESSION " 20\\.[0-9] dB")
endif()

if(NOT FP4_TEST_WITH_CXX)
    return()
endif()
include(CheckLanguage)
check_language(CXX)
find_package(Git QUIET)
if(NOT CMAKE_CXX_COMPILER OR NOT GIT_FOUND)
    fp4_report_missing("the package and CUDA tests" "g++ and git")
    return()
endif()
enable_language(CXX)

# Runs package/<script>.cmake, with any further arguments as its definitions.
function(add_package_test name script)
    add_test(NAME package.${name} COMMAND ${CMAKE_COMMAND}
        -D SOURCE=${PROJECT_SOURCE_DIR} -D WORK=${CMAKE_CURRENT_BINARY_DIR}/package/${name}
        -D CC=${CMAKE_C_COMPILER} -D CXX=${CMAKE_CXX_COMPILER} -D NM=${CMAKE_NM}
        -D AR=${CMAKE_C_COMPILER_AR}
        -D HAS_IO=$<TARGET_EXISTS:fp4io> -D HAS_CALIBRATE=$<TARGET_EXISTS:fp4calibrate>
        -D MAIN_HASHES=$<TARGET_FILE:test_hashes> ${ARGN}
        -P ${CMAKE_CURRENT_SOURCE_DIR}/package/${script}.cmake)
    set_tests_properties(package.${name} PROPERTIES LABELS "${package_label}"
                                                    COST 60) # so that they start first
endfunction()

# The SIMD kernels take most of a build's time, so only FP4_TEST_MORE_BUILDS compiles them again.
set(this_build "")
if(FP4_INSTALL AND NOT BUILD_SHARED_LIBS AND CMAKE_BUILD_TYPE STREQUAL "Release"
   AND NOT CMAKE_C_FLAGS AND CMAKE_INSTALL_LIBDIR STREQUAL "lib")
    set(this_build ${PROJECT_BINARY_DIR})
endif()
add_package_test(static installed -D LINKAGE=static -D SIMD=ON -D LIBRARY=${this_build})
add_package_test(shared installed -D LINKAGE=shared -D SIMD=${FP4_TEST_MORE_BUILDS})
if(FP4_TARGET_HAS_SIMD)
    add_package_test(refusals refusals)
    add_package_test(row_limits row_limits)
endif()
add_test(NAME amalgamate COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR}
                                 --target ${FP4_AMALGAMATION_TARGET})
set_tests_properties(amalgamate PROPERTIES FIXTURES_SETUP amalgamation)
function(add_amalgamation_test name flags)
    add_package_test(${name} amalgamation -D BUILD=${PROJECT_BINARY_DIR} "-DFLAGS=${flags}")
    set_tests_properties(package.${name} PROPERTIES FIXTURES_REQUIRED amalgamation)
endfunction()
add_amalgamation_test(amalgamation "")
if(FP4_TEST_MORE_BUILDS)
    set(package_label builds)
    add_package_test(parent.debug parent -D SETTINGS=debug)
    add_package_test(parent.lto parent -D SETTINGS=lto)
    add_package_test(parent.multi_config parent -D SETTINGS=multi_config)
    add_package_test(bare bare -D FLAGS=-O2)
    add_package_test(bare.native bare "-DFLAGS=-O2 NATIVE")
    add_amalgamation_test(amalgamation.native "-O2 NATIVE")
    add_amalgamation_test(amalgamation.small "-O2 -DFP4_TUNE_NVFP4_ONLY -DFP4_NO_PORTABLE")
endif()

add_test(NAME docs COMMAND ${CMAKE_COMMAND}
    -D SOURCE=${PROJECT_SOURCE_DIR} -D WORK=${CMAKE_CURRENT_BINARY_DIR}/docs
    -D CC=${CMAKE_C_COMPILER} -D LIBRARY=$<TARGET_FILE:fp4> -P ${CMAKE_CURRENT_SOURCE_DIR}/docs.cmake)

find_path(FP4_CUDA_INCLUDE_DIR cuda_fp4.h PATHS /usr/local/cuda ENV CUDA_HOME PATH_SUFFIXES include
          DOC "The CUDA headers to compare the codecs with")
if(NOT FP4_CUDA_INCLUDE_DIR)
    fp4_report_missing("the comparison with NVIDIA's conversions" "CUDA 12.8 or later (headers only)")
    return()
endif()
file(STRINGS ${FP4_CUDA_INCLUDE_DIR}/cuda_fp8.h ue5m3_lines REGEX float_to_ue5m3 LIMIT_COUNT 1)
list(LENGTH ue5m3_lines has_ue5m3)
add_library(nvidia STATIC support/nvidia.cpp)
target_compile_features(nvidia PRIVATE cxx_std_17)
target_compile_definitions(nvidia PRIVATE NVIDIA_HAS_UE5M3=$<BOOL:${has_ue5m3}>)
target_include_directories(nvidia SYSTEM PRIVATE ${FP4_CUDA_INCLUDE_DIR})
target_link_libraries(nvidia PRIVATE test_support)
add_test_program(nvidia LIBRARIES nvidia SWEEPS)
