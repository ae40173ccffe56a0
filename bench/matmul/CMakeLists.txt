add_executable(bench_matmul affinity.c heap.c libfp4.c main.c measure.c peak.c peers.c rates.c
                            ratios.c streaming.c tables.c targets.c)
set_source_files_properties(affinity.c PROPERTIES COMPILE_DEFINITIONS _GNU_SOURCE)
target_link_libraries(bench_matmul PRIVATE bench_support ${CMAKE_DL_LIBS})
set_target_properties(bench_matmul PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..)

# If `is_present`, builds `source` into the module peer_NAME. peers.c gets its path, or "".
function(add_peer_module name source is_present)
    set(path "")
    if(is_present)
        add_library(peer_${name} MODULE ${source})
        target_link_libraries(peer_${name} PRIVATE bench_support)
        add_dependencies(bench_matmul peer_${name})
        set(path $<TARGET_FILE:peer_${name}>)
    endif()
    target_compile_definitions(bench_matmul PRIVATE ${name}_MODULE="${path}")
endfunction()

# The same for the peer under FP4_BENCH_NAME, whose libraries are the remaining arguments.
function(add_installed_peer name source)
    add_peer_module(${name} ${source} "${FP4_BENCH_${name}}")
    if(TARGET peer_${name})
        link_peer(peer_${name} ${FP4_BENCH_${name}} ${ARGN})
    endif()
endfunction()

foreach(suffix "" _AVX2)
    add_installed_peer(GGML${suffix} peer_ggml.c ggml-base ggml-cpu)
    add_installed_peer(IK${suffix} peer_ggml.c ggml)
    if(TARGET peer_IK${suffix})
        target_compile_definitions(peer_IK${suffix} PRIVATE PEER_IS_IK)
    endif()
endforeach()

add_installed_peer(ONNXRUNTIME peer_onnxruntime.c onnxruntime)
if(TARGET peer_ONNXRUNTIME) # Its packages disagree on where the headers go.
    target_include_directories(peer_ONNXRUNTIME SYSTEM PRIVATE
        ${FP4_BENCH_ONNXRUNTIME}/include/onnxruntime
        ${FP4_BENCH_ONNXRUNTIME}/include/onnxruntime/core/session)
endif()

add_peer_module(OPENBLAS peer_openblas.c "${OPENBLAS_FOUND}")
if(TARGET peer_OPENBLAS)
    target_link_libraries(peer_OPENBLAS PRIVATE PkgConfig::OPENBLAS)
endif()
