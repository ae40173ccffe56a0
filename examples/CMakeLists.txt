add_executable(compare_formats compare_formats.c)
target_link_libraries(compare_formats PRIVATE fp4::fp4 ${FP4_LIBM})

find_package(Threads QUIET)
if(CMAKE_USE_PTHREADS_INIT)
    add_executable(linear_layer linear_layer.c)
    target_link_libraries(linear_layer PRIVATE fp4::fp4 Threads::Threads ${FP4_LIBM})
else()
    fp4_report_missing("the linear layer example" "POSIX threads")
endif()

if(TARGET fp4io)
    add_executable(llama_decoder llama_decoder.c)
    target_link_libraries(llama_decoder PRIVATE fp4::io ${FP4_LIBM})
    find_package(OpenMP QUIET COMPONENTS C)
    if(OpenMP_C_FOUND) # Without it, the decoder runs on one thread.
        target_link_libraries(llama_decoder PRIVATE OpenMP::OpenMP_C)
    endif()
endif()
