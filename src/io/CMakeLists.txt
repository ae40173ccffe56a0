file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
fp4_add_companion(io ${sources})
target_compile_definitions(fp4io PRIVATE _GNU_SOURCE _FILE_OFFSET_BITS=64)

# Linked by path, so that an installed fp4::io needs no pkg-config of its user.
target_include_directories(fp4io SYSTEM PRIVATE ${JANSSON_INCLUDE_DIRS})
target_link_libraries(fp4io PRIVATE ${JANSSON_LINK_LIBRARIES})
