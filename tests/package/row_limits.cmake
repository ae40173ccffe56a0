# A new format that the kernels would get wrong must stop the build, with a message that says why.
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/helpers.cmake)

set(compile ${CC} -I${SOURCE}/include -I${SOURCE}/src -fsyntax-only ${WORK}/row.c)

function(write_row columns)
    file(WRITE ${WORK}/row.c "#include \"format/row_limits.h\"\nFP4_CHECK_ROW(0, \"new\", ${columns})\n")
endfunction()

function(expect_refusal columns cause)
    write_row("${columns}")
    execute_process(COMMAND ${compile} RESULT_VARIABLE status ERROR_VARIABLE errors)
    if(status EQUAL 0 OR NOT errors MATCHES "new: ${cause}")
        message(FATAL_ERROR "the row ${columns} was not refused: ${errors}")
    endif()
endfunction()

write_row("1, 32, 4, INT4, NONE, E8M0, NONE, POWER_OF_TWO")
run(${compile})

expect_refusal("1, 32, 4, E2M1, NONE, E4M3, TENSOR, RECIPROCAL" "no micro-kernel")
expect_refusal("1, 16, 6, E2M3, NONE, E8M0, NONE, POWER_OF_TWO" "no micro-kernel")
expect_refusal("1, 32, 4, INT4, NONE, F16, NONE, DIVISION" "its method")
expect_refusal("1, 32, 4, INT4, NONE, NONE, ROW, DIVISION" "its method")
expect_refusal("1, 32, 8, INT8, NONE, E8M0, NONE, POWER_OF_TWO" "only the kernels of int8_g32")
expect_refusal("16, 16, 4, INT4, NONE, E4M3, TENSOR, RECIPROCAL" "a block is one row")
expect_refusal("1, 16, 6, E2M1, NONE, E4M3, TENSOR, RECIPROCAL" "its codes")
expect_refusal("1, 16, 4, E2M1, INT6, E4M3, TENSOR, RECIPROCAL" "a second grid")
