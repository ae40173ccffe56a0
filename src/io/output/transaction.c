#include "io/output/transaction.h"

#include "io/output/parts.h"
#include "io/output/publish.h"
#include "io/output/target.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

/* Each retry means that another process has ended in the moment between two of our calls. */
#define LOCK_ATTEMPTS 100

/* An existing root must be a real folder of ours, or someone else could steer what we write. */
static fp4_status make_root(const fp4_stage *stage)
{
    struct stat info;

    if (mkdir(stage->root, 0700) != 0 && errno != EEXIST)
        return FP4_FAIL_TO(stage->error, "create", stage->root);
    if (lstat(stage->root, &info) == 0 &&
        (!S_ISDIR(info.st_mode) || (info.st_uid != geteuid() && geteuid() != 0)))
        return FP4_FAIL(stage->error, FP4_ERROR_SYSTEM,
                        "%s is in the way, and is not a folder of yours", stage->root);
    return FP4_OK;
}

static fp4_status lock_path(fp4_path path, const fp4_stage *stage)
{
    return fp4_make_path(path, stage->error, "%s/lock-%zu", stage->root, stage->options->part + 1);
}

static bool is_still_at(int file, const char *path)
{
    struct stat opened;
    struct stat named;

    return fstat(file, &opened) == 0 && lstat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

/*
 * The system releases the lock if we are killed. Where a file system has no locks, a second writer
 * takes the first one's folder for a killed run's, and the first then fails without harm.
 */
static fp4_status take_lock(fp4_stage *stage)
{
    fp4_path path;

    FP4_TRY(lock_path(path, stage));
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        FP4_TRY(make_root(stage));
        stage->lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        if (stage->lock < 0 && errno == ENOENT)
            continue;
        if (stage->lock < 0) {
            const fp4_status status = FP4_FAIL_TO(stage->error, "create", path);
            rmdir(stage->root);
            return status;
        }

        const bool is_held = flock(stage->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        if (!is_held && is_still_at(stage->lock, path))
            return FP4_OK;
        close(stage->lock);
        if (is_held)
            break;
    }
    return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST, "another process is writing %s%s",
                    fp4_stage_has_parts(stage) ? "this part of " : "", stage->path);
}

/* We hold the lock, so any other folder for this part is that of a run that was killed. */
static fp4_status clear_killed_run(void *context, const char *path)
{
    const fp4_stage *stage = context;
    const size_t prefix_length = strlen(stage->run) - strlen("XXXXXX");

    if (strncmp(path, stage->run, prefix_length) != 0 || strcmp(path, stage->run) == 0)
        return FP4_OK;
    if (!fp4_settle_old_output(stage, path))
        return FP4_FAIL_TO(stage->error, "move the old output out of", path);
    fp4_restore_parts(stage, path);
    return fp4_discard(stage, path);
}

static fp4_status prepare_run(fp4_stage *stage)
{
    fp4_path run;

    FP4_TRY(fp4_make_path(run, stage->error, "%s/run-%zu-XXXXXX", stage->root,
                          stage->options->part + 1));
    if (!mkdtemp(run))
        return FP4_FAIL_TO(stage->error, "create a folder in", stage->root);
    memcpy(stage->run, run, sizeof run);

    FP4_TRY(fp4_list_folder(stage->root, clear_killed_run, stage, stage->error));
    FP4_TRY(fp4_check_replaceable(stage, FP4_QUICK_CHECK));
    FP4_NEED(stage->manifest = json_object());
    FP4_NEED(stage->inputs = json_object());
    if (fp4_stage_has_parts(stage))
        FP4_TRY(fp4_begin_part(&stage->is_done, stage));

    FP4_TRY(fp4_join(stage->folder, stage->run, FP4_STAGED_NAME, stage->error));
    return fp4_create_folder(stage->folder, fp4_stage_folder_access(stage), stage->error);
}

static fp4_status find_place(fp4_stage *stage)
{
    FP4_TRY(fp4_resolve_target(stage));
    FP4_TRY(fp4_make_path(stage->root, stage->error, "%s%s", stage->target,
                          fp4_stage_has_parts(stage) ? FP4_PARTS_ENDING : FP4_PARTIAL_ENDING));
    FP4_TRY(fp4_check_apart_from_input(stage));
    return fp4_check_apart_from_working_folder(stage);
}

fp4_status fp4_stage_check(fp4_stage *stage)
{
    FP4_TRY(find_place(stage));
    return fp4_check_replaceable(stage, FP4_QUICK_CHECK);
}

fp4_status fp4_stage_begin(fp4_stage *stage)
{
    FP4_TRY(find_place(stage));
    stage->weight_access = FP4_FULL_ACCESS;
    for (const fp4_file *file = stage->model->store.files; file; file = file->next)
        stage->weight_access = fp4_limit_to_source(stage->weight_access, file->path, stage->target);

    FP4_TRY(take_lock(stage));
    const fp4_status status = prepare_run(stage);
    return status == FP4_OK ? FP4_OK : fp4_stage_end(&(bool){false}, stage, status);
}

fp4_status fp4_stage_end(bool *is_in_place, fp4_stage *stage, fp4_status status)
{
    fp4_path lock;

    *is_in_place = false;
    if (status == FP4_OK && fp4_stage_has_parts(stage)) {
        status = fp4_end_part(is_in_place, stage);
    } else if (status == FP4_OK) {
        status = fp4_publish(stage, stage->folder, stage->manifest);
        *is_in_place = status == FP4_OK;
    }
    json_decref(stage->manifest);
    json_decref(stage->inputs);

    /* If the old output could not be moved, it stays for the next run to settle. */
    if (stage->run[0] && fp4_settle_old_output(stage, stage->run))
        fp4_remove_tree(stage->run);
    if (lock_path(lock, stage) == FP4_OK && is_still_at(stage->lock, lock))
        unlink(lock);
    close(stage->lock);
    rmdir(stage->root);
    return status;
}
