# An outside project. With FP4_REPOSITORY it fetches libfp4; otherwise it finds an installed one.
cmake_minimum_required(VERSION 3.21)
project(outside C CXX)

# A project can also hand flags to its subprojects in these two ways.
separate_arguments(options UNIX_COMMAND "${PARENT_OPTIONS}")
add_compile_options(${options})
separate_arguments(options UNIX_COMMAND "${PARENT_LINKED_OPTIONS}")
add_library(parent_flags INTERFACE)
target_compile_options(parent_flags INTERFACE ${options})
link_libraries(parent_flags)

if(FP4_REPOSITORY)
    include(FetchContent)
    FetchContent_Declare(fp4 GIT_REPOSITORY ${FP4_REPOSITORY} GIT_TAG main)
    FetchContent_MakeAvailable(fp4)
else()
    find_package(fp4 0.2 REQUIRED)
endif()

add_compile_options(-w) # The warnings above are meant for libfp4.
if(CMAKE_C_FLAGS MATCHES "-Ofast|-ffast-math")
    add_compile_definitions(LINKED_WITH_FAST_MATH)
endif()
configure_file(user.c user.cpp COPYONLY)
add_executable(user_c user.c)
add_executable(user_cxx ${CMAKE_CURRENT_BINARY_DIR}/user.cpp)
target_link_libraries(user_c PRIVATE fp4::fp4)
target_link_libraries(user_cxx PRIVATE fp4::fp4)

if(TARGET fp4::io)
    add_executable(model_user EXCLUDE_FROM_ALL model_user.c)
    target_link_libraries(model_user PRIVATE fp4::io)
endif()
if(TARGET fp4::calibrate)
    add_executable(calibrate_user EXCLUDE_FROM_ALL calibrate_user.c)
    target_link_libraries(calibrate_user PRIVATE fp4::calibrate)
endif()
