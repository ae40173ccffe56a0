# What llama_cpp.py runs: llama.cpp's generator of test models, and logits.c.
#
# llama.cpp's own build of these takes longer than CI has. All the arithmetic is in ggml, which
# tests/llama-cpp/build has built in the usual way, so the rest is compiled without optimization,
# and of the `common` library only the two files that the generator calls.
cmake_minimum_required(VERSION 3.18)
project(logits C CXX)

set(LLAMA_CPP "" CACHE PATH "llama.cpp's source tree, with ggml built in build/")
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-O0 -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)
find_package(Threads REQUIRED)

file(GLOB core ${LLAMA_CPP}/src/*.cpp)
file(GLOB models ${LLAMA_CPP}/src/models/*.cpp)
add_library(llama STATIC ${core} ${models})
set_target_properties(llama PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
set_source_files_properties(${core} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(llama SYSTEM PUBLIC ${LLAMA_CPP}/include ${LLAMA_CPP}/ggml/include
    PRIVATE ${LLAMA_CPP}/src ${LLAMA_CPP}/build/src)
target_precompile_headers(llama PRIVATE ${LLAMA_CPP}/src/llama-model.h)
target_link_directories(llama PUBLIC ${LLAMA_CPP}/build/bin)
target_link_libraries(llama PUBLIC ggml ggml-base Threads::Threads)

add_executable(test-llama-archs ${LLAMA_CPP}/tests/test-llama-archs.cpp
    ${LLAMA_CPP}/common/common.cpp ${LLAMA_CPP}/common/log.cpp ${LLAMA_CPP}/common/json.cpp)
target_include_directories(test-llama-archs SYSTEM PRIVATE ${LLAMA_CPP}/common ${LLAMA_CPP}/vendor)
target_link_libraries(test-llama-archs PRIVATE llama)

add_executable(logits logits.c)
target_link_libraries(logits PRIVATE llama)
