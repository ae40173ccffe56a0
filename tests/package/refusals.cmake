# Flags that the sources cannot undo must stop the build, with a message that names the remedy.
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/helpers.cmake)

set(compile ${CC} -I${SOURCE}/include -I${SOURCE}/src -c -o ${WORK}/object.o)

function(expect_refusal remedy source)
    execute_process(COMMAND ${compile} ${SOURCE}/src/${source} ${ARGN}
                    RESULT_VARIABLE status ERROR_VARIABLE errors)
    if(status EQUAL 0 OR NOT errors MATCHES "libfp4 needs[^\n]*${remedy}")
        message(FATAL_ERROR "${source} was not refused under ${ARGN}: ${errors}")
    endif()
endfunction()

foreach(flag -Ofast -ffinite-math-only -funsafe-math-optimizations -freciprocal-math -fno-signed-zeros)
    expect_refusal(-fno-fast-math base/fpmode.c -O2 ${flag})
endforeach()

run(${CC} --version)
if(output MATCHES clang)
    expect_refusal(-ffp-contract=off base/fpmode.c -O2 -ffp-contract=fast)
    expect_refusal(-fno-fast-math base/fpmode.c -O2 -fno-honor-nans)
    expect_refusal(-fno-fast-math base/fpmode.c -O2 -fno-honor-infinities)
else()
    run(${compile} ${SOURCE}/src/base/fpmode.c -O2 -ffp-contract=fast)

    # With link-time optimisation it is the link that stops, even if it draws on an archive.
    run(${compile} ${SOURCE}/src/base/fpmode.c -O2 -flto -freciprocal-math)
    run(${AR} rcs ${WORK}/core.a ${WORK}/object.o)
    execute_process(COMMAND ${CC} -O2 -flto -shared -u fp4_with_default_fpmode ${WORK}/core.a
                            -o ${WORK}/core.so RESULT_VARIABLE status ERROR_VARIABLE errors)
    if(status EQUAL 0 OR NOT errors MATCHES "libfp4 needs[^\n]*-fno-fast-math")
        message(FATAL_ERROR "the link was not refused: ${errors}")
    endif()
endif()

# Every backend's file makes these checks, whichever architecture it is for.
set(backend kernel/isa/neon_dotprod.c)
expect_refusal(FP4_NO_OPTIMIZE ${backend} -O0)
expect_refusal(FP4_NO_OPTIMIZE ${backend} -O2 -fno-inline)
expect_refusal(-fno-builtin ${backend} -O2 -fno-builtin)
run(${compile} ${SOURCE}/src/${backend} -O0 -DFP4_NO_OPTIMIZE)
run(${compile} ${SOURCE}/src/${backend} -O0 -DFP4_NO_SIMD)
