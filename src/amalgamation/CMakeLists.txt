get_target_property(files fp4 SOURCES)

# A parent project may have a target of this name too.
if(PROJECT_IS_TOP_LEVEL)
    set(target amalgamation)
else()
    set(target fp4_amalgamation)
endif()
set(FP4_AMALGAMATION_TARGET ${target} CACHE INTERNAL "")

add_custom_target(${target}
    COMMAND ${CMAKE_COMMAND} -D SOURCE=${PROJECT_SOURCE_DIR} -D VERSION=${PROJECT_VERSION}
            -D OUT=${PROJECT_BINARY_DIR}/amalgamation "-DFILES=${files}"
            -P ${CMAKE_CURRENT_SOURCE_DIR}/write.cmake
    BYPRODUCTS ${PROJECT_BINARY_DIR}/amalgamation/fp4.c ${PROJECT_BINARY_DIR}/amalgamation/fp4.h
    COMMENT "Writing amalgamation/fp4.c and amalgamation/fp4.h"
    VERBATIM)
