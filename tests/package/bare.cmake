# Compiles the core's sources with nothing but FLAGS, as another build system would.
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/helpers.cmake)

string(REPLACE NATIVE "${native}" flags "${FLAGS}")
separate_arguments(flags UNIX_COMMAND "${flags}")
set(compile ${CC} ${flags} -I${SOURCE}/include -I${SOURCE}/src -c)

file(GLOB_RECURSE sources RELATIVE ${SOURCE}/src ${SOURCE}/src/*.c)
list(FILTER sources EXCLUDE REGEX "^(calibrate|cli|ggml|io|python)/")
foreach(source ${sources})
    string(REPLACE / _ name ${source})
    run(${compile} ${SOURCE}/src/${source} -o ${WORK}/${name}.o)
    list(APPEND objects ${WORK}/${name}.o)

    # Few inputs show a fused operation, so this compares the code itself. It fails if a function
    # comes before the pragma in base/compiler.h. The SIMD files all start with that header.
    if(FLAGS MATCHES NATIVE AND NOT source MATCHES "^kernel/isa/(avx|neon|portable)")
        run(${compile} -ffp-contract=off ${SOURCE}/src/${source} -o ${WORK}/unfused.o)
        file(SHA256 ${WORK}/${name}.o as_built)
        file(SHA256 ${WORK}/unfused.o unfused)
        if(NOT as_built STREQUAL unfused)
            message(FATAL_ERROR "${source} compiles to other code without -ffp-contract=off")
        endif()
    endif()
endforeach()
expect_right_core(${objects})
