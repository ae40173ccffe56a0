# The native part of the wheel: the libraries, the command, and what only Python needs.
find_package(OpenMP QUIET COMPONENTS C)
if(SKBUILD AND NOT OpenMP_C_FOUND)
    message(FATAL_ERROR "libfp4's Python package needs OpenMP (part of gcc; libomp-dev for clang)")
elseif(NOT OpenMP_C_FOUND OR NOT UNIX)
    return()
endif()

fp4_add_companion(python native/decoder.c native/norm.c native/threads.c)
target_link_libraries(fp4python PRIVATE OpenMP::OpenMP_C ${FP4_LIBM})
fp4_pin_flags(fp4python)
if(NOT SKBUILD) # A build for testing only checks that it compiles.
    return()
endif()

set(targets fp4 fp4io fp4calibrate fp4python fp4_cli)
# A wheel holds no links, so the libraries go without versions in their names.
set_property(TARGET ${targets} PROPERTY VERSION)
set_property(TARGET ${targets} PROPERTY SOVERSION)
set_property(TARGET ${targets} PROPERTY INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
install(TARGETS ${targets} DESTINATION ${FP4_WHEEL_LIBRARIES} COMPONENT python)
install(FILES _libfp4_command.py DESTINATION . COMPONENT python)
