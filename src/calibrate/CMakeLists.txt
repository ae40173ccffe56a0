fp4_add_companion(calibrate blas.c block.c factor.c gptq.c hessian.c refit.c)

# Linked by path, so that an installed fp4::calibrate needs no pkg-config of its user.
target_include_directories(fp4calibrate SYSTEM PRIVATE ${OPENBLAS_INCLUDE_DIRS})
target_link_libraries(fp4calibrate PRIVATE ${OPENBLAS_LINK_LIBRARIES} ${FP4_LIBM})
target_compile_definitions(fp4calibrate PRIVATE _GNU_SOURCE) # for cblas.h's cpu_set_t
