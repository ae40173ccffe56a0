# Builds cmocka from FP4_CMOCKA_SOURCE, by its own CMake files and without this project's warnings.
include(ExternalProject)

set(prefix ${CMAKE_CURRENT_BINARY_DIR}/cmocka)
ExternalProject_Add(cmocka_build SOURCE_DIR ${FP4_CMOCKA_SOURCE} PREFIX ${prefix}
    CMAKE_ARGS -Wno-dev -DCMAKE_SYSTEM_NAME=${CMAKE_SYSTEM_NAME} -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER}
               -DCMAKE_C_COMPILER_TARGET=${CMAKE_C_COMPILER_TARGET} -DCMAKE_SYSROOT=${CMAKE_SYSROOT}
               -DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}
               -DCMAKE_INSTALL_PREFIX=${prefix} -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_C_FLAGS=-w
               -DWITH_STATIC_LIB=ON -DWITH_EXAMPLES=OFF -DPICKY_DEVELOPER=OFF
    BUILD_BYPRODUCTS ${prefix}/lib/libcmocka-static.a
    LOG_CONFIGURE ON LOG_BUILD ON LOG_INSTALL ON LOG_OUTPUT_ON_FAILURE ON)

add_library(cmocka INTERFACE)
add_dependencies(cmocka cmocka_build)
target_include_directories(cmocka SYSTEM INTERFACE ${FP4_CMOCKA_SOURCE}/include)
target_link_libraries(cmocka INTERFACE ${prefix}/lib/libcmocka-static.a)
