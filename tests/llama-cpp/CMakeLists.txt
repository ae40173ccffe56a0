add_library(test_scene STATIC scene.c)
add_dependencies(test_scene ggml-fp4)
target_compile_definitions(test_scene PUBLIC BACKEND_PATH="$<TARGET_FILE:ggml-fp4>")
target_include_directories(test_scene SYSTEM PUBLIC ${FP4_LLAMA_CPP}/ggml/include)
target_link_directories(test_scene PUBLIC ${FP4_LLAMA_CPP_BUILD}/bin)
target_link_libraries(test_scene PUBLIC test_support ggml ggml-base ggml-cpu)

add_custom_target(ggml_tests)
foreach(name ggml_attention ggml_backend ggml_fusion)
    add_test_program(${name} LABELS llama-cpp LIBRARIES test_scene)
    add_dependencies(ggml_tests test_${name})
    # The leak checker crashes on the thread-local storage of a library that was loaded at run time.
    # Threads that spin would take the cores from the tests that run beside these.
    set_tests_properties(${name} PROPERTIES
        ENVIRONMENT "ASAN_OPTIONS=intercept_tls_get_addr=0;OMP_WAIT_POLICY=passive")
endforeach()
