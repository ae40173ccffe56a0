# Builds libggml-fp4.so. It takes only headers from llama.cpp, and finds ggml in the running program.
if(NOT EXISTS ${FP4_LLAMA_CPP}/ggml/src/ggml-backend-impl.h)
    message(FATAL_ERROR "FP4_LLAMA_CPP must name llama.cpp's source tree, but ${FP4_LLAMA_CPP} "
                        "has no ggml/src/ggml-backend-impl.h")
endif()
find_package(OpenMP REQUIRED COMPONENTS C)

add_library(ggml-fp4 MODULE
    attention.c
    backend.c
    buffer.c
    device.c
    fusion.c
    matmul.c
    pages.c
    placement.c
    settings.c
    team.c)
target_compile_definitions(ggml-fp4 PRIVATE _DEFAULT_SOURCE)
target_include_directories(ggml-fp4 PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(ggml-fp4 SYSTEM PRIVATE ${FP4_LLAMA_CPP}/ggml/include ${FP4_LLAMA_CPP}/ggml/src)
target_link_libraries(ggml-fp4 PRIVATE fp4::fp4 OpenMP::OpenMP_C)
set_target_properties(ggml-fp4 PROPERTIES
    C_VISIBILITY_PRESET hidden
    INSTALL_RPATH $ORIGIN # to find libfp4.so
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(FP4_INSTALL)
    install(TARGETS ggml-fp4 LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
