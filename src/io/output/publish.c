#include "io/output/publish.h"

#include "io/output/target.h"
#include "io/util/note.h"

#include <fcntl.h>
#include <libgen.h>

#define OLD_NAME      "old"
#define REPLACED_NAME "replaced"

fp4_status fp4_discard(const fp4_stage *stage, const char *path)
{
    fp4_path trash;

    FP4_TRY(fp4_make_path(trash, stage->error, "%s/trash-%s", stage->run, fp4_base_name(path)));
    if (rename(path, trash) != 0 && errno != ENOENT)
        return FP4_FAIL_TO(stage->error, "remove", path);
    fp4_remove_tree(trash);
    return FP4_OK;
}

/* Something may have been written to the output between its last check and its replacement. */
static bool delete_or_keep(const fp4_stage *stage, const char *run, const char *replaced)
{
    fp4_path place;

    if (fp4_is_as_written(replaced))
        return fp4_join(place, run, "trash", NULL) == FP4_OK && rename(replaced, place) == 0;
    if (fp4_make_path(place, NULL, "%s.fp4-kept%s", stage->target, strrchr(run, '-')) != FP4_OK ||
        rename(replaced, place) != 0)
        return false;
    fp4_note(&stage->options->observer,
             "the old %s changed as it was being replaced, so it is kept as %s", stage->path,
             place);
    return true;
}

bool fp4_settle_old_output(const fp4_stage *stage, const char *run)
{
    fp4_path old;
    fp4_path replaced;

    if (fp4_join(old, run, OLD_NAME, NULL) != FP4_OK ||
        fp4_join(replaced, run, REPLACED_NAME, NULL) != FP4_OK)
        return false;
    if (fp4_exists(old) && rename(old, fp4_exists(stage->target) ? replaced : stage->target) != 0)
        return false;
    return !fp4_exists(replaced) || delete_or_keep(stage, run, replaced);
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

/* Linux can swap two entries in one step, on most file systems. */
static bool exchange(const char *a, const char *b)
{
#ifdef RENAME_EXCHANGE
    return renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE) == 0;
#else
    (void)a, (void)b;
    return false;
#endif
}

static fp4_status replace(const fp4_stage *stage, const char *made)
{
    fp4_path old;
    fp4_path replaced;

    FP4_TRY(fp4_join(old, stage->run, OLD_NAME, stage->error));
    FP4_TRY(fp4_join(replaced, stage->run, REPLACED_NAME, stage->error));

    /* Joined parts must stay where the next run would look for them until they are in place. */
    if (!fp4_stage_has_parts(stage) && rename(made, replaced) == 0) {
        if (exchange(replaced, stage->target))
            return FP4_OK;
        if (rename(replaced, made) != 0)
            return FP4_FAIL_TO(stage->error, "replace", stage->path);
    }
    if (rename(stage->target, old) != 0 || rename(made, stage->target) != 0)
        return FP4_FAIL_TO(stage->error, "replace", stage->path);
    return FP4_OK;
}

static fp4_status move_into_place(const fp4_stage *stage, const char *made)
{
    if (stage->options->overwrite && !fp4_is_vacant(stage->target))
        return replace(stage, made);
    return rename(made, stage->target) == 0 ? FP4_OK
                                            : FP4_FAIL_TO(stage->error, "create", stage->path);
}

fp4_status fp4_publish(const fp4_stage *stage, const char *folder, const json_t *manifest)
{
    const bool is_folder = stage->model->is_folder;
    fp4_path path;

    if (is_folder) {
        FP4_TRY(fp4_save_object(manifest, folder, FP4_MANIFEST_NAME, stage->weight_access,
                                stage->error));
        FP4_TRY(fp4_flush_folders(folder, stage->error));
    }
    FP4_TRY(check_complete(stage, folder, manifest));

    /* Hours may have passed since the first check. */
    FP4_TRY(fp4_check_apart_from_input(stage));
    FP4_TRY(fp4_check_replaceable(stage, FP4_FULL_CHECK));

    FP4_TRY(fp4_join(path, folder, fp4_base_name(stage->target), stage->error));
    FP4_TRY(move_into_place(stage, is_folder ? folder : path));

    /* The rename must reach the disk before the old output is deleted. */
    memcpy(path, stage->target, sizeof path);
    FP4_TRY(fp4_flush_folder(dirname(path), stage->error));

    /* From here on it must not move back. If this fails, the end of the stage tries again. */
    fp4_settle_old_output(stage, stage->run);
    return FP4_OK;
}
