fp4_add_companion(io
    container/file.c
    container/gguf.c
    container/gguf_header.c
    container/imatrix.c
    container/npy.c
    container/safetensors.c
    container/safetensors_header.c
    container/types.c
    model/config.c
    model/floats.c
    layout/find.c
    model/load.c
    model/model.c
    model/region.c
    arch/roles.c
    model/shards.c
    layout/naming.c
    output/access.c
    output/checksum.c
    output/links.c
    output/manifest.c
    output/needed.c
    output/parts.c
    output/publish.c
    output/side_files.c
    output/stage.c
    output/target.c
    arch/aliases.c
    pipeline/claims.c
    pipeline/compare.c
    pipeline/configs.c
    pipeline/convert.c
    pipeline/damage.c
    pipeline/index.c
    pipeline/outputs.c
    pipeline/piece.c
    pipeline/plan.c
    pipeline/quantize.c
    pipeline/readers.c
    pipeline/recipe.c
    pipeline/select.c
    pipeline/statistics.c
    pipeline/sweep.c
    pipeline/write.c
    util/arena.c
    util/error.c
    util/files.c
    util/json.c
    util/names.c
    util/note.c)
target_compile_definitions(fp4io PRIVATE _GNU_SOURCE _FILE_OFFSET_BITS=64)

# Linked by path, so that an installed fp4::io needs no pkg-config of its user.
target_include_directories(fp4io SYSTEM PRIVATE ${JANSSON_INCLUDE_DIRS})
target_link_libraries(fp4io PRIVATE ${JANSSON_LINK_LIBRARIES})
