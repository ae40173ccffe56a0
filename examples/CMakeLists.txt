add_executable(compare_formats compare_formats.c)
target_link_libraries(compare_formats PRIVATE fp4::fp4 ${FP4_LIBM})
