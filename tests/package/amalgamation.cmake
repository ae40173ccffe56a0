# Uses the two files of the amalgamation in a folder of their own, as a runtime that vendors them
# would. With FLAGS it builds and runs them; without, it only checks that they compile.
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/helpers.cmake)

file(COPY ${BUILD}/amalgamation/fp4.c ${BUILD}/amalgamation/fp4.h DESTINATION ${WORK})
set(warnings -Wall -Wextra -Wpedantic -Werror)

file(READ ${SOURCE}/tests/package/user.c user)
string(REPLACE "<fp4/fp4.h>" "\"fp4.h\"" user "${user}")
file(WRITE ${WORK}/user.cpp "${user}")
run(${CXX} -std=c++11 ${warnings} -c ${WORK}/user.cpp -o ${WORK}/user.o)

if(NOT FLAGS)
    run(${CC} -O2 ${warnings} -fsyntax-only ${WORK}/fp4.c)
    return()
endif()

string(REPLACE NATIVE "${native}" flags "${FLAGS}")
separate_arguments(flags UNIX_COMMAND "${flags}")
run(${CC} ${flags} ${warnings} -c ${WORK}/fp4.c -o ${WORK}/fp4.o)
run(${CXX} ${WORK}/user.o ${WORK}/fp4.o -o ${WORK}/user_in_cpp)
run(${WORK}/user_in_cpp)
if(FLAGS MATCHES FP4_NO_PORTABLE)
    list(REMOVE_ITEM backends portable)
endif()
expect_right_core(${WORK}/fp4.o)
