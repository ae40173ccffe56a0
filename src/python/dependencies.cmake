# Provides Jansson and OpenBLAS for the wheel, so that building it takes only a C compiler. They are
# described in the variables that pkg-config would have set.

set(FP4_WHEEL_LIBRARIES libfp4/lib)
set(licenses ${SKBUILD_METADATA_DIR}/licenses)

if(NOT JANSSON_FOUND)
    if(POLICY CMP0135)
        cmake_policy(SET CMP0135 NEW)
    endif()
    include(FetchContent)
    set(tarball debian/pool/main/j/jansson/jansson_2.14.orig.tar.gz)
    FetchContent_Declare(jansson
        URL https://deb.debian.org/${tarball} https://archive.debian.org/${tarball}
        URL_HASH SHA256=c739578bf6b764aa0752db9a2fdadcfe921c78f1228c7ec0bb47fa804c55d17b)
    set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
    set(CMAKE_POLICY_DEFAULT_CMP0063 NEW)
    foreach(option BUILD_DOCS EXAMPLES INSTALL)
        set(JANSSON_${option} OFF CACHE INTERNAL "")
    endforeach()
    set(JANSSON_WITHOUT_TESTS ON CACHE INTERNAL "")
    message(STATUS "libfp4: downloading Jansson; to build offline, install pkg-config and libjansson-dev")
    FetchContent_MakeAvailable(jansson)
    set_target_properties(jansson PROPERTIES
        C_EXTENSIONS ON C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
    target_compile_options(jansson PRIVATE -w)
    target_include_directories(jansson SYSTEM INTERFACE $<BUILD_INTERFACE:${jansson_BINARY_DIR}/include>)
    add_library(PkgConfig::JANSSON ALIAS jansson)
    set(JANSSON_LINK_LIBRARIES jansson)
    set(JANSSON_FOUND ON)
    install(FILES ${jansson_SOURCE_DIR}/LICENSE DESTINATION ${licenses}/jansson COMPONENT python)
endif()

# This is the build that SciPy ships, which pip has put into the build's environment.
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import scipy_openblas32 as b; print(b.get_lib_dir(), b.get_include_dir(), sep=';', end='')"
    OUTPUT_VARIABLE folders COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT folders openblas_folder OPENBLAS_INCLUDE_DIRS)
file(GLOB OPENBLAS_LINK_LIBRARIES ${openblas_folder}/libscipy_openblas*)
file(GLOB openblas_with_its_needs LIST_DIRECTORIES OFF ${openblas_folder}/*)
file(GLOB openblas_license ${openblas_folder}/../../scipy_openblas32-*/licenses/*)
install(PROGRAMS ${openblas_with_its_needs} DESTINATION ${FP4_WHEEL_LIBRARIES} COMPONENT python)
install(FILES ${openblas_license} DESTINATION ${licenses}/openblas COMPONENT python)
set(OPENBLAS_FOUND ON)

# Its names have a prefix, so that they cannot clash with those of another BLAS in the process.
foreach(name cblas_sgemm cblas_ssyrk cblas_strsm openblas_set_num_threads spotrf_)
    add_compile_definitions(${name}=scipy_${name})
endforeach()
