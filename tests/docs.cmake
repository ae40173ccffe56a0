# Compiles each block of C in the README and docs/. A whole program is linked and run as well.
cmake_minimum_required(VERSION 3.21)

set(prelude [[
#include <fp4/io.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#define CHECK(call) if ((call) != FP4_OK) fail(#call)
/* What the snippets take for granted. */
extern size_t rows, cols, code_bytes, scale_bytes, m, thread, threads, capacity, filled;
extern float *weights, *restored, multiplier, *x, *y, *new_key, *scores, *hidden;
extern uint8_t *codes, *scales;
extern int32_t *indexes;
extern fp4_tensor w, gate, up, key_cache, value_cache;
extern fp4_weights *layer, **experts, **down_projections;
extern fp4_matmul_options settings;
void fail(const char *message);
]])
set(compile ${CC} -std=c11 -Wall -Wextra -Wpedantic -Werror -Wno-unused -Wno-unknown-pragmas
            -I${SOURCE}/include ${WORK}/snippet.c)

file(GLOB pages ${SOURCE}/README.md ${SOURCE}/docs/*.md)
set(count 0)
foreach(page ${pages})
    file(READ ${page} rest)
    while(rest MATCHES "```c\n([^`]*)```(.*)")
        set(code "${CMAKE_MATCH_1}")
        set(rest "${CMAKE_MATCH_2}")
        math(EXPR count "${count} + 1")

        if(code MATCHES "int main")
            file(WRITE ${WORK}/snippet.c "${code}")
            cmake_path(GET LIBRARY PARENT_PATH library_dir)
            execute_process(COMMAND ${compile} ${LIBRARY} -lm -Wl,-rpath,${library_dir}
                            -o ${WORK}/snippet COMMAND_ERROR_IS_FATAL ANY)
            execute_process(COMMAND ${WORK}/snippet COMMAND_ERROR_IS_FATAL ANY)
            continue()
        endif()
        if(NOT code MATCHES "^static")
            set(code "void snippet(void) {\n${code}}\n")
        endif()
        file(WRITE ${WORK}/snippet.c "${prelude}${code}")
        execute_process(COMMAND ${compile} -fsyntax-only COMMAND_ERROR_IS_FATAL ANY)
    endwhile()
endforeach()
if(count EQUAL 0)
    message(FATAL_ERROR "found no C in ${pages}")
endif()
