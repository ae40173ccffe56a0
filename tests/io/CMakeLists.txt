add_library(file_support STATIC ../support/files.c ../support/models.c)
target_link_libraries(file_support PUBLIC test_support fp4::io PkgConfig::JANSSON)
target_compile_definitions(file_support PRIVATE TEST_DATA_DIR="${PROJECT_SOURCE_DIR}/tests/data"
                                                SCRATCH_DIR="${CMAKE_CURRENT_BINARY_DIR}")

foreach(name producers released)
    set(archive ${PROJECT_SOURCE_DIR}/tests/data/${name}.tar.xz)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${archive})
    file(REMOVE_RECURSE ${CMAKE_CURRENT_BINARY_DIR}/${name})
    file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

foreach(name reading bad_files rewriting statistics output side_files damage producers released
        expert_layouts planning gguf_rules written_configs config shards)
    add_test_program(${name} LIBRARIES file_support)
endforeach()

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    add_test_program(crashes LIBRARIES file_support)
    target_compile_definitions(test_crashes PRIVATE _GNU_SOURCE)
endif()

if(TARGET fp4_cli)
    add_test_program(program LIBRARIES file_support)
    target_compile_definitions(test_program PRIVATE FP4_PROGRAM="$<TARGET_FILE:fp4_cli>"
                                                    HAS_GPTQ=$<TARGET_EXISTS:fp4calibrate>)
    add_dependencies(test_program fp4_cli)
endif()

# The fuzzer reaches inside the library.
if(NOT BUILD_SHARED_LIBS)
    add_test_program(fuzz_findings LIBRARIES file_support)
    target_sources(test_fuzz_findings PRIVATE ../fuzz/fuzz_model.c ../fuzz/folder.c)
endif()
if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
    add_executable(fuzz_model ../fuzz/fuzz_model.c ../fuzz/folder.c)
    target_include_directories(fuzz_model PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_compile_definitions(fuzz_model PRIVATE _DEFAULT_SOURCE)
    target_link_libraries(fuzz_model PRIVATE fp4::io PkgConfig::JANSSON -fsanitize=fuzzer)
endif()
