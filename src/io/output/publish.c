#include "io/output/publish.h"

#include "io/output/target.h"

#include <fcntl.h>
#include <libgen.h>

#define OLD_NAME "old"

bool fp4_restore_old_output(const fp4_stage *stage, const char *run)
{
    fp4_path old;

    return fp4_join(old, run, OLD_NAME, NULL) != FP4_OK || !fp4_exists(old) ||
           fp4_exists(stage->target) || rename(old, stage->target) == 0;
}

fp4_status fp4_discard(const fp4_stage *stage, const char *path)
{
    fp4_path trash;

    FP4_TRY(fp4_make_path(trash, stage->error, "%s/trash-%s", stage->run, fp4_base_name(path)));
    if (rename(path, trash) != 0 && errno != ENOENT)
        return FP4_FAIL_TO(stage->error, "remove", path);
    fp4_remove_tree(trash);
    return FP4_OK;
}

static fp4_status check_complete(const fp4_stage *stage, const char *folder, const json_t *manifest)
{
    fp4_audit audit;

    FP4_TRY(fp4_audit_folder(&audit, folder, manifest, 0, stage->error));
    if (!audit.stranger[0] && audit.matches == json_object_size(manifest))
        return FP4_OK;
    return FP4_FAIL(stage->error, FP4_ERROR_SYSTEM,
                    "something else has changed the files in %s; delete it and start again",
                    stage->root);
}

/*
 * Linux can swap two folders in one step, on most file systems. Parts do without, since after a
 * kill the old output would lie where the next run looks for the finished parts.
 */
static bool exchange(const fp4_stage *stage, const char *made)
{
#ifdef RENAME_EXCHANGE
    return !fp4_stage_has_parts(stage) &&
           renameat2(AT_FDCWD, made, AT_FDCWD, stage->target, RENAME_EXCHANGE) == 0;
#else
    (void)stage, (void)made;
    return false;
#endif
}

static fp4_status move_into_place(const fp4_stage *stage, const char *made)
{
    fp4_path old;

    if (rename(made, stage->target) == 0)
        return FP4_OK;
    if (!stage->options->overwrite || (errno != ENOTEMPTY && errno != EEXIST))
        return FP4_FAIL_TO(stage->error, "create", stage->path);
    if (exchange(stage, made))
        return FP4_OK;

    FP4_TRY(fp4_join(old, stage->run, OLD_NAME, stage->error));
    if (rename(stage->target, old) != 0 || rename(made, stage->target) != 0)
        return FP4_FAIL_TO(stage->error, "replace", stage->path);
    return FP4_OK;
}

fp4_status fp4_publish(const fp4_stage *stage, const char *folder, const json_t *manifest)
{
    const bool is_folder = stage->model->is_folder;
    fp4_path path;

    if (is_folder) {
        FP4_TRY(fp4_write_record(manifest, folder, FP4_MANIFEST_NAME, stage->weight_access,
                                 stage->error));
        FP4_TRY(fp4_flush_folders(folder, stage->error));
    }
    /* Hours may have passed since the first check. */
    FP4_TRY(fp4_check_apart_from_input(stage));
    FP4_TRY(fp4_check_replaceable(stage, FP4_FULL_CHECK));
    FP4_TRY(check_complete(stage, folder, manifest));

    FP4_TRY(fp4_join(path, folder, fp4_base_name(stage->target), stage->error));
    FP4_TRY(move_into_place(stage, is_folder ? folder : path));

    /* The rename must reach the disk before the old output is deleted. */
    memcpy(path, stage->target, sizeof path);
    return fp4_flush_folder(dirname(path), stage->error);
}
