# Keeps the speed and the bits of our targets under whatever flags a parent project has set.

if(MSVC)
    set(FP4_SOURCE_FLAGS /fp:precise)
else()
    # Link-time optimisation would generate our code again, under the parent's flags.
    set(FP4_SOURCE_FLAGS -std=c11 -fno-fast-math -ffp-contract=off -fno-lto)
    if(FP4_OPTIMIZE)
        # gcc undoes -fno-inline with the first of the two, and clang with the second.
        list(APPEND FP4_SOURCE_FLAGS -O3 -finline -finline-functions -fbuiltin)
    endif()
    if(NOT PROJECT_IS_TOP_LEVEL AND NOT FP4_WERROR)
        list(APPEND FP4_SOURCE_FLAGS -w) # The parent's warnings and -Werror are for its own code.
    endif()
endif()

# The flags go on each source file, because those come last on the command line. A target's own
# options come before those of what it links, and are dropped if they repeat an earlier one. Having
# flags also keeps a file out of a unity build, where our static names would clash.
function(fp4_pin_flags target)
    get_target_property(sources ${target} SOURCES)
    get_target_property(folder ${target} SOURCE_DIR)
    foreach(source ${sources})
        cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
        get_property(own SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY COMPILE_OPTIONS)
        set_property(SOURCE ${source} TARGET_DIRECTORY ${target}
                     PROPERTY COMPILE_OPTIONS ${FP4_SOURCE_FLAGS} ${own})
    endforeach()
    if(NOT FP4_OPTIMIZE)
        target_compile_definitions(${target} PRIVATE FP4_NO_OPTIMIZE)
    endif()
endfunction()
