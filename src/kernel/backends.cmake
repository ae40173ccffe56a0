# Adds the SIMD backends of the target. Only their own files get their instruction set's flags.
include(CheckCSourceCompiles)

function(add_kernels source)
    target_sources(fp4 PRIVATE kernel/${source})
    set_source_files_properties(kernel/${source} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

# Asks the compiler, since CMAKE_SYSTEM_PROCESSOR knows nothing of -m32 or -arch.
function(check_target result condition)
    check_c_source_compiles("#if !(${condition}) || !defined(__GNUC__)
                             #error
                             #endif
                             int main(void) { return 0; }" ${result})
endfunction()

check_target(FP4_TARGET_IS_X86_64 "defined(__x86_64__)")
check_target(FP4_TARGET_IS_AARCH64
             "defined(__AARCH64EL__) && defined(__ARM_NEON) && (__GNUC__ >= 10 || __clang_major__ >= 12)")

if(FP4_SIMD AND FP4_TARGET_IS_X86_64)
    set(avx2 -mavx2 -mfma -mf16c)
    if(WIN32 AND CMAKE_C_COMPILER_ID STREQUAL "GNU") # which spills to a stack that it cannot align
        list(APPEND avx2 -Wa,-muse-unaligned-vector-move)
    endif()
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512vl)
    set(avx512_vnni ${avx512} -mavx512vnni)
    set(avx2_vnni ${avx2} -mavxvnni)
    if(FP4_EMULATE_AVX512)
        set(avx512 ${avx2} -O1 -Wno-psabi -include ${PROJECT_SOURCE_DIR}/tests/support/emulated_avx512.h)
        set(avx512_vnni ${avx512})
        set(avx2_vnni ${avx512})
        target_compile_definitions(fp4 PRIVATE FP4_EMULATE_AVX512)
    endif()

    target_compile_definitions(fp4 PRIVATE FP4_X86_64)
    add_kernels(x86/avx2.c ${avx2})
    add_kernels(x86/avx512.c ${avx512})
    add_kernels(x86/avx512_vnni.c ${avx512_vnni})

    check_c_source_compiles("int main(void) { return __builtin_cpu_supports(\"avxvnni\"); }"
                            FP4_CAN_DETECT_AVX_VNNI)
    if(FP4_CAN_DETECT_AVX_VNNI)
        target_compile_definitions(fp4 PRIVATE FP4_AVX_VNNI)
        add_kernels(x86/avx2_vnni.c ${avx2_vnni})
    else()
        fp4_report_missing("the AVX-VNNI products" "a compiler that can detect it, such as gcc 12")
    endif()
elseif(FP4_SIMD AND FP4_TARGET_IS_AARCH64)
    target_compile_definitions(fp4 PRIVATE FP4_AARCH64)
    # Scheduling before it has registers, gcc hoists loads until they spill.
    set(neon $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
    add_kernels(arm/neon.c ${neon})
    # gcc takes these from a pragma instead, since its -march would clash with a parent's -mcpu.
    set(clang $<NOT:$<C_COMPILER_ID:GNU>>)
    add_kernels(arm/neon_dotprod.c ${neon} $<${clang}:-march=armv8.2-a+dotprod>)
    add_kernels(arm/neon_i8mm.c ${neon} $<${clang}:-march=armv8.2-a+dotprod+i8mm>)
elseif(FP4_SIMD)
    fp4_report_missing("the SIMD backends"
                       "gcc 10 or clang 12 (not clang-cl), building for x86-64 or AArch64 alone")
endif()
