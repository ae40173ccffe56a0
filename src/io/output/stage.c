#include "io/output/stage.h"

bool fp4_is_staging_name(const char *name)
{
    return fp4_matches_any(name,
                           "*" FP4_PARTIAL_ENDING " *" FP4_PARTS_ENDING " " FP4_MANIFEST_NAME);
}

static fp4_status locate(fp4_path path, fp4_access *access, const fp4_stage *stage,
                         const char *name, const char *source)
{
    FP4_TRY(fp4_join(path, stage->target, name, stage->error));
    *access = fp4_limit_access(*access, stage->model->is_folder ? path : stage->target);
    if (source)
        *access = fp4_limit_to_source(*access, source, stage->target);
    return fp4_join(path, stage->folder, name, stage->error);
}

fp4_status fp4_stage_create(fp4_sink *sink, const fp4_stage *stage, const char *name,
                            const char *source, fp4_access access)
{
    fp4_path path;

    FP4_TRY(locate(path, &access, stage, name, source));
    return fp4_create_file(sink, path, access, stage->error);
}

fp4_status fp4_stage_create_like_input(fp4_sink *sink, const fp4_stage *stage, const char *name)
{
    fp4_path source;

    FP4_TRY(fp4_join(source, stage->model->path, name, stage->error));
    return fp4_stage_create(sink, stage, name, source, stage->weight_access);
}

fp4_status fp4_stage_create_folder(const fp4_stage *stage, const char *name, const char *source)
{
    fp4_access access = FP4_FULL_ACCESS;
    fp4_path path;

    FP4_TRY(locate(path, &access, stage, name, source));
    FP4_TRY(fp4_create_folder(path, access, stage->error));
    return fp4_manifest_add(stage->manifest, name, NULL);
}

/* This reads the file back while the disk is still taking it, so it costs little time. */
static fp4_status add_to_manifest(fp4_sink *sink, const fp4_stage *stage)
{
    fp4_checksum checksum;

    FP4_TRY(fp4_sink_flush(sink, stage->error));
    FP4_TRY(fp4_checksum_file(&checksum, sink->path, stage->error));
    if (!stage->model->is_folder)
        FP4_TRY(fp4_sink_write(sink, checksum.stamp_offset, checksum.digits, FP4_CHECKSUM_DIGITS,
                               stage->error));
    return fp4_manifest_add(stage->manifest, sink->path + strlen(stage->folder) + 1, &checksum);
}

fp4_status fp4_stage_close(fp4_sink *sink, const fp4_stage *stage, fp4_status status)
{
    return fp4_sink_close(sink, status == FP4_OK ? add_to_manifest(sink, stage) : status,
                          stage->error);
}
