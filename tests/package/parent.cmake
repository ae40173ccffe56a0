# Fetches libfp4 into a parent project whose SETTINGS would spoil its speed or its bits.
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/helpers.cmake)

set(outside ${WORK}/outside)
set(programs ${outside})
set(libraries ${outside}/_deps/fp4-build)

if(SETTINGS STREQUAL "debug")
    set(options -D CMAKE_BUILD_TYPE=Debug -D CMAKE_UNITY_BUILD=ON -D CMAKE_C_STANDARD=99
        "-DCMAKE_C_FLAGS=-Ofast -ffp-contract=fast ${native} -Werror"
        "-DPARENT_OPTIONS=-O3 -O0 -fno-inline -Wpadded")
elseif(SETTINGS STREQUAL "lto")
    set(options -D CMAKE_BUILD_TYPE=MinSizeRel -D CMAKE_INTERPROCEDURAL_OPTIMIZATION=ON
        "-DPARENT_LINKED_OPTIONS=-Og -ffast-math -ffp-contract=fast -fno-builtin ${native}")
elseif(SETTINGS STREQUAL "multi_config")
    set(options -G "Ninja Multi-Config" -D CMAKE_C_STANDARD=17)
    string(APPEND programs /Debug)
    string(APPEND libraries /Debug)
else()
    message(FATAL_ERROR "unknown SETTINGS: ${SETTINGS}")
endif()

# A repository of the files as they are now, committed or not.
set(git git -C ${WORK}/repository -c user.name=test -c user.email=test@example.invalid
        -c commit.gpgsign=false)
file(COPY ${SOURCE}/CMakeLists.txt ${SOURCE}/include ${SOURCE}/src DESTINATION ${WORK}/repository)
run(${git} init --quiet --initial-branch=main)
run(${git} add .)
run(${git} commit --quiet --message snapshot)

configure(${CMAKE_CURRENT_LIST_DIR} ${outside} -D FP4_REPOSITORY=file://${WORK}/repository
          -D CMAKE_EXPORT_COMPILE_COMMANDS=ON ${options})
run(${CMAKE_COMMAND} --build ${outside} --config Debug)
run(${programs}/user_c)
run(${programs}/user_cxx)
expect_right_core(${libraries}/libfp4.a)

# A compiler obeys the last -O on its command line.
file(STRINGS ${outside}/compile_commands.json commands REGEX "\"command\".*fp4-src/src/kernel/")
set(slow ${commands})
list(FILTER slow EXCLUDE REGEX " -O3( -[^O][^ ]*)* -o ")
if(slow OR NOT commands)
    message(FATAL_ERROR "the kernels are not all compiled at -O3: ${slow}")
endif()

foreach(extra libfp4io.a libfp4calibrate.a fp4)
    if(EXISTS ${libraries}/${extra})
        message(FATAL_ERROR "the parent built ${extra}, which it had not asked for")
    endif()
endforeach()
build_and_run_companions(${outside} ${programs} --config Debug)
