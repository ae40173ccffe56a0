cmake_minimum_required(VERSION 3.21)

file(STRINGS include/fp4/version.h version_lines REGEX "^#define FP4_VERSION_[A-Z]+ ")
string(REGEX MATCHALL " [0-9]+" version_parts "${version_lines}")
string(REPLACE "; " "." version "${version_parts}")
string(STRIP "${version}" version)

project(libfp4 VERSION ${version} LANGUAGES C
        DESCRIPTION "Exact and fast 4-bit block formats: MXFP4, NVFP4, NVINT4, IF4")

option(FP4_SIMD "Build the SIMD backends" ON)
option(FP4_OPTIMIZE "Optimise the libraries whatever the build type; off for debugging them" ON)
option(FP4_EMULATE_AVX512 "For testing: run the AVX-512 and VNNI kernels on AVX2, through SIMDe" OFF)
option(FP4_WERROR "Treat warnings as errors" OFF)
option(FP4_INSTALL "Generate install rules" ${PROJECT_IS_TOP_LEVEL})
if(PROJECT_IS_TOP_LEVEL) # A parent project that sets neither gets them built on demand.
    option(FP4_BUILD_IO "Build the library for model files, and the fp4 program" ON)
    option(FP4_BUILD_CALIBRATE "Build the library for GPTQ" ON)
endif()
option(FP4_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FP4_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(FP4_BUILD_BENCH "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
set(FP4_LLAMA_CPP "" CACHE PATH "llama.cpp's source tree, to build a backend for it")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_UNITY_BUILD OFF)

# These are for everything here, tests included. src/flags.cmake adds more for the libraries.
if(MSVC)
    add_compile_options(/fp:precise)
    set(FP4_LIBM "")
else()
    add_compile_options(-fno-fast-math -ffp-contract=off)
    # In strict C, gcc would evaluate floats as doubles on s390x.
    add_compile_options($<$<COMPILE_LANG_AND_ID:C,GNU>:-fexcess-precision=fast>)
    # Under fast-math, linking adds start-up code that flushes subnormals in the whole process.
    add_link_options(-O2 -fno-fast-math -fno-unsafe-math-optimizations)
    set(FP4_LIBM m)
    set(warnings -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wdouble-promotion -Wcast-qual
                 -Wstrict-prototypes -Wmissing-prototypes -Wundef -Wvla -Wformat=2)
    add_compile_options("$<$<COMPILE_LANGUAGE:C>:${warnings}>")
    if(FP4_WERROR)
        add_compile_options(-Werror)
    endif()
endif()

function(fp4_report_missing part package)
    message(STATUS "libfp4: leaving out ${part}; it needs ${package}")
endfunction()

find_package(PkgConfig QUIET)
# When cross-compiling, pkg-config finds the host's libraries unless it is told of others.
if(PKG_CONFIG_FOUND AND (NOT CMAKE_CROSSCOMPILING OR DEFINED ENV{PKG_CONFIG_LIBDIR}))
    pkg_check_modules(JANSSON QUIET IMPORTED_TARGET jansson>=2.11)
    pkg_check_modules(OPENBLAS QUIET IMPORTED_TARGET openblas)
endif()

if(SKBUILD)
    include(src/python/dependencies.cmake)
endif()

add_subdirectory(src)
if(FP4_BUILD_EXAMPLES)
    add_subdirectory(examples)
endif()
if(FP4_BUILD_BENCH)
    add_subdirectory(bench)
endif()
if(FP4_BUILD_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
