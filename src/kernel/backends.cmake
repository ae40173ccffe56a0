# Adds the SIMD backends. Each file chooses its own instruction set, and compiles to nothing for
# another architecture.
include(CheckCSourceCompiles)

set(kernels_beyond_avx2 kernel/isa/avx2_vnni.c kernel/isa/avx512.c kernel/isa/avx512_gemm.c
                        kernel/isa/avx512_attention.c kernel/isa/avx512_vnni.c)
target_sources(fp4 PRIVATE
    kernel/isa/avx2.c kernel/isa/avx2_gemm.c kernel/isa/avx2_attention.c ${kernels_beyond_avx2}
    kernel/isa/neon.c kernel/isa/neon_gemm.c kernel/isa/neon_attention.c
    kernel/isa/neon_dotprod.c kernel/isa/neon_i8mm.c
    kernel/isa/portable.c kernel/isa/portable_gemm.c kernel/isa/portable_attention.c)

# Asks the compiler, since CMAKE_SYSTEM_PROCESSOR knows nothing of -m32 or -arch.
function(fp4_check_target result condition)
    set(CMAKE_REQUIRED_FLAGS -w) # A parent project's -Werror must not change the answer.
    set(CMAKE_REQUIRED_INCLUDES ${PROJECT_SOURCE_DIR}/src)
    set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
    check_c_source_compiles("#include \"base/architecture.h\"
                             #if !(${condition})
                             #error
                             #endif
                             int main(void) { return 0; }" ${result})
endfunction()

fp4_check_target(FP4_TARGET_HAS_SIMD
                 "defined(FP4_X86_64) || defined(FP4_AARCH64) || defined(FP4_PORTABLE)")
if(NOT FP4_SIMD OR NOT FP4_TARGET_HAS_SIMD)
    target_compile_definitions(fp4 PRIVATE FP4_NO_SIMD)
    if(FP4_SIMD)
        fp4_report_missing("the SIMD backends"
                           "gcc 10 or clang 12 (not clang-cl), and a little-endian vector unit")
    endif()
    return()
endif()

fp4_check_target(FP4_TARGET_IS_X86_64 "defined(FP4_X86_64)")
if(NOT FP4_TARGET_IS_X86_64)
    return()
endif()

fp4_check_target(FP4_CAN_DETECT_AVX_VNNI "defined(FP4_AVX_VNNI)")
if(NOT FP4_CAN_DETECT_AVX_VNNI)
    fp4_report_missing("the AVX-VNNI kernels" "gcc 11 or clang 19, which can detect it")
endif()

if((WIN32 OR CYGWIN) AND CMAKE_C_COMPILER_ID STREQUAL "GNU") # kernel/vec/target.h says why.
    target_compile_options(fp4 PRIVATE -Wa,-muse-unaligned-vector-move)
    target_compile_definitions(fp4 PRIVATE FP4_UNALIGNED_MOVES)
endif()

if(FP4_EMULATE_AVX512)
    target_compile_definitions(fp4 PRIVATE FP4_EMULATE_AVX512)
    set_property(SOURCE ${kernels_beyond_avx2} PROPERTY COMPILE_OPTIONS
        -mavx2 -mfma -mf16c -O1 -Wno-psabi
        -include ${PROJECT_SOURCE_DIR}/tests/support/emulated_avx512.h)
endif()
