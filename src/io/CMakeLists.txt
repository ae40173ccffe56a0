fp4_add_companion(io
    file/file.c
    file/gguf.c
    file/gguf_header.c
    file/imatrix.c
    file/npy.c
    file/safetensors.c
    file/safetensors_header.c
    file/types.c
    model/config.c
    model/floats.c
    model/items.c
    model/load.c
    model/model.c
    model/region.c
    model/roles.c
    model/shards.c
    model/spelling.c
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
    rewrite/aliases.c
    rewrite/claims.c
    rewrite/compare.c
    rewrite/configs.c
    rewrite/convert.c
    rewrite/damage.c
    rewrite/index.c
    rewrite/outputs.c
    rewrite/piece.c
    rewrite/plan.c
    rewrite/quantize.c
    rewrite/readers.c
    rewrite/recipe.c
    rewrite/select.c
    rewrite/statistics.c
    rewrite/sweep.c
    rewrite/write.c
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
