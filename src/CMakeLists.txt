include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
include(flags.cmake)

function(fp4_set_up_library target)
    # Ours come first, so that a parent project's base/bits.h cannot stand in for them.
    target_include_directories(${target} BEFORE
        PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
        PRIVATE ${PROJECT_SOURCE_DIR}/src)
    set_target_properties(${target} PROPERTIES
        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
        C_VISIBILITY_PRESET hidden
        DEFINE_SYMBOL FP4_EXPORTS
        POSITION_INDEPENDENT_CODE ON # runtimes are often shared libraries themselves
        VERSION ${PROJECT_VERSION}
        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endfunction()

# A library on top of the core: fp4NAME, which CMake's users know as fp4::NAME.
function(fp4_add_companion name)
    add_library(fp4${name} ${ARGN})
    add_library(fp4::${name} ALIAS fp4${name})
    fp4_set_up_library(fp4${name})
    set_target_properties(fp4${name} PROPERTIES EXPORT_NAME ${name})
    target_link_libraries(fp4${name} PUBLIC fp4::fp4)
    if(NOT APPLE)
        set_target_properties(fp4${name} PROPERTIES INSTALL_RPATH $ORIGIN) # to find libfp4.so
    endif()
endfunction()

# Unless `option` is on or the target is to be installed, it is built only for what links it.
function(fp4_build_on_demand option target)
    if(TARGET ${target} AND NOT ${option} AND NOT FP4_INSTALL)
        set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
    endif()
endfunction()

add_library(fp4
    base/cpu.c
    base/fpmode.c
    base/status.c
    base/tasks.c
    base/version.c
    codec/codec.c
    format/history.c
    format/packing.c
    format/rescale.c
    format/table.c
    format/tensor.c
    format/validate.c
    format/view.c
    kernel/dispatch.c
    kernel/attention/reference.c
    kernel/attention/table.c
    kernel/quant/reference/arrays.c
    kernel/quant/reference/compare.c
    kernel/quant/reference/dequantize.c
    kernel/gemm/reference.c
    kernel/gemm/reference_stages.c
    kernel/gemm/packers.c
    kernel/gemm/table.c
    kernel/quant/reference/sum_rows.c
    kernel/quant/reference/quantize.c
    kernel/isa/scalar.c
    kernel/quant/reference/phases.c
    kernel/quant/reference/scales.c
    kernel/quant/reference/search.c
    quant/arrays.c
    quant/bands.c
    quant/dequantize.c
    quant/fit.c
    quant/phase.c
    quant/quantize.c
    quant/recipe.c
    quant/runs.c
    quant/source.c
    quant/tables.c
    quant/tensor_scale.c
    quant/windows.c
    transform/requantize.c
    transform/rotate.c
    matmul/activations.c
    matmul/convert.c
    matmul/experts.c
    matmul/handle.c
    matmul/matmul.c
    matmul/pack.c
    matmul/gemm.c
    matmul/macrokernel.c
    matmul/unpack.c
    matmul/weighted_sum.c
    matmul/weights.c
    attention/append.c
    attention/attend.c
    attention/cache.c
    attention/group.c
    attention/inputs.c
    attention/pages.c
    attention/plan.c
    attention/segment.c
    attention/sequence.c
    attention/tiles.c
    analysis/error.c
    advice/advice.c)
add_library(fp4::fp4 ALIAS fp4)
fp4_set_up_library(fp4)
target_link_libraries(fp4 PRIVATE ${FP4_LIBM})
include(kernel/backends.cmake)
add_subdirectory(amalgamation)
set(libraries fp4)

if(DEFINED FP4_BUILD_CALIBRATE AND NOT FP4_BUILD_CALIBRATE)
elseif(NOT OPENBLAS_FOUND)
    fp4_report_missing("GPTQ" "pkg-config and libopenblas-dev")
else()
    add_subdirectory(calibrate)
    list(APPEND libraries fp4calibrate)
endif()

if(DEFINED FP4_BUILD_IO AND NOT FP4_BUILD_IO)
elseif(NOT UNIX OR CMAKE_C_BYTE_ORDER STREQUAL "BIG_ENDIAN")
    fp4_report_missing("model files and the fp4 program" "a little-endian POSIX system")
elseif(NOT JANSSON_FOUND)
    fp4_report_missing("model files and the fp4 program" "pkg-config and libjansson-dev")
else()
    add_subdirectory(io)
    add_subdirectory(cli)
    list(APPEND libraries fp4io)
endif()

if(SKBUILD OR FP4_BUILD_TESTS)
    add_subdirectory(python)
endif()

if(FP4_LLAMA_CPP)
    add_subdirectory(ggml)
endif()

fp4_build_on_demand(FP4_BUILD_CALIBRATE fp4calibrate)
fp4_build_on_demand(FP4_BUILD_IO fp4io)
fp4_build_on_demand(FP4_BUILD_IO fp4_cli)

foreach(target ${libraries} fp4_cli)
    if(TARGET ${target})
        fp4_pin_flags(${target})
    endif()
endforeach()

if(FP4_INSTALL)
    set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fp4)
    install(TARGETS ${libraries} EXPORT fp4)
    install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/fp4 TYPE INCLUDE)
    install(EXPORT fp4 NAMESPACE fp4:: FILE fp4Config.cmake DESTINATION ${cmake_dir})
    write_basic_package_version_file(fp4ConfigVersion.cmake COMPATIBILITY SameMinorVersion)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/fp4ConfigVersion.cmake DESTINATION ${cmake_dir})

    # Relative to the file itself, so that `cmake --install --prefix` gives a working one.
    file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
                                     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
    foreach(library ${libraries})
        configure_file(${library}.pc.in ${library}.pc @ONLY)
        install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${library}.pc
                DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
    endforeach()
endif()
