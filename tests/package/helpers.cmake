# What the scripts in this folder share. Each is given SOURCE, WORK and the compilers.

set(model ${SOURCE}/tests/data/checkpoints/source_bf16)
set(backends scalar avx2 avx2-base avx512 avx512-base neon neon-base portable)

# Stops the script if the command fails, and sets `output` to what it printed.
function(run)
    execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output ECHO_OUTPUT_VARIABLE
                    COMMAND_ERROR_IS_FATAL ANY)
    set(output "${output}" PARENT_SCOPE)
endfunction()

function(configure source binary)
    run(${CMAKE_COMMAND} -S ${source} -B ${binary} --no-warn-unused-cli
        -D CMAKE_C_COMPILER=${CC} -D CMAKE_CXX_COMPILER=${CXX} ${ARGN})
endfunction()

# Builds and runs the outside project's users of fp4io and fp4calibrate. They end up in `programs`.
function(build_and_run_companions binary programs)
    if(HAS_IO)
        run(${CMAKE_COMMAND} --build ${binary} --target model_user ${ARGN})
        run(${programs}/model_user ${model})
    endif()
    if(HAS_CALIBRATE)
        run(${CMAKE_COMMAND} --build ${binary} --target calibrate_user ${ARGN})
        run(${programs}/calibrate_user)
    endif()
endfunction()

# Checks a build of the core, given as an archive or as objects. It must have the SIMD backends of
# this machine, with their primitives inlined, and give the known bits on every backend.
function(expect_right_core)
    execute_process(COMMAND ${NM} ${ARGN} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL " t ([a-z0-9_]+_)?(v[fib]_|dot_add|_mm)[a-z0-9_]*" primitives
           "${symbols}")
    if(primitives)
        message(FATAL_ERROR "these were not inlined: ${primitives}")
    endif()

    run(pkg-config --cflags --libs cmocka)
    separate_arguments(cmocka UNIX_COMMAND "${output}")
    set(tests ${SOURCE}/tests)
    set(compile ${CC} -O1 -I${SOURCE}/include -I${tests})
    run(${compile} ${tests}/package/user.c ${ARGN} -lm -o ${WORK}/user)
    run(${WORK}/user)
    run(${compile} "-DTEST_DATA_DIR=\"${tests}/data\"" ${tests}/test_hashes.c
        ${tests}/support/family.c ${tests}/support/harness.c ${tests}/support/oracle.c
        ${tests}/support/spy.c ${ARGN} ${cmocka} -lm -o ${WORK}/hashes)

    # A backend that the main build can run must not be missing here, so a skip is a failure.
    foreach(backend ${backends})
        execute_process(COMMAND ${MAIN_HASHES} ${backend} RESULT_VARIABLE status
                        OUTPUT_QUIET ERROR_QUIET)
        if(NOT status EQUAL 77)
            run(${WORK}/hashes ${backend})
        endif()
    endforeach()
endfunction()

# Sets `native` to the flag that lets a compiler use this machine's FMA anywhere. AArch64 needs none.
cmake_host_system_information(RESULT processor QUERY OS_PLATFORM)
if(processor MATCHES "x86_64|amd64")
    set(native -march=native)
endif()

file(REMOVE_RECURSE ${WORK})
file(MAKE_DIRECTORY ${WORK})
