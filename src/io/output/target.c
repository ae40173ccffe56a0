#include "io/output/target.h"

#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#define QUICK_CHECKSUM_BYTES ((uint64_t)32 << 20)

/* A name that promises another kind of output would mislead whoever reads it next. */
static fp4_status check_name(const fp4_stage *stage)
{
    const bool is_gguf = stage->model->store.files->container == FP4_GGUF;
    const char *kind = is_gguf ? "a GGUF file" : "a safetensors file";
    const char *misleading = is_gguf ? "*/ *.safetensors" : "*/ *.gguf";

    if (!stage->path[0])
        return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST, "the output's path is empty");
    if (stage->model->is_folder) {
        kind = "a folder";
        misleading = "*.gguf *.safetensors";
    }
    if (!fp4_matches_any(stage->path, misleading))
        return FP4_OK;
    return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST,
                    "the output is %s, as the input is, so it cannot be called %s%s", kind,
                    stage->path,
                    !is_gguf && fp4_ends_with(stage->path, ".gguf")
                        ? "; llama.cpp's convert_hf_to_gguf.py makes GGUF"
                        : "");
}

fp4_status fp4_resolve_target(fp4_stage *stage)
{
    fp4_path head;
    fp4_path tail;
    fp4_path resolved;

    FP4_TRY(check_name(stage));
    if (realpath(stage->path, stage->target))
        return FP4_OK;
    FP4_TRY(fp4_make_path(head, stage->error, "%s", stage->path));
    memcpy(tail, head, sizeof tail);

    const char *parent = dirname(head);
    if (realpath(parent, resolved))
        return fp4_join(stage->target, strcmp(resolved, "/") == 0 ? "" : resolved, basename(tail),
                        stage->error);
    if (errno == ENOENT)
        return FP4_FAIL(stage->error, FP4_ERROR_SYSTEM, "the folder %s does not exist", parent);
    return FP4_FAIL_TO(stage->error, "open", parent);
}

static fp4_status check_input(const fp4_stage *stage, const char *input)
{
    fp4_path resolved;

    if (!input || !realpath(input, resolved))
        return FP4_OK;
    if (fp4_is_within(resolved, stage->target) || fp4_is_within(resolved, stage->root))
        return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST,
                        "%s is the input or holds it (%s); the output must go somewhere else",
                        fp4_is_within(resolved, stage->root) ? stage->root : stage->path, input);
    return FP4_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the folders, which a path's length limits */
static fp4_status check_links(void *context, const char *path)
{
    const fp4_stage *stage = *(const fp4_stage **)context;
    struct stat info;
    fp4_path resolved;

    if (lstat(path, &info) != 0)
        return FP4_OK;
    if (S_ISLNK(info.st_mode) && realpath(path, resolved) && fp4_is_within(resolved, stage->target))
        return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST,
                        "the input's %s is a link into %s; the output must go somewhere else", path,
                        stage->path);

    /* Other parts change a staging folder as we look. */
    if (!S_ISDIR(info.st_mode) || fp4_is_staging_name(fp4_base_name(path)) ||
        access(path, R_OK | X_OK) != 0)
        return FP4_OK;
    return fp4_list_folder(path, check_links, context, stage->error);
}

fp4_status fp4_check_apart_from_input(const fp4_stage *stage)
{
    const fp4_model *model = stage->model;

    FP4_TRY(check_input(stage, model->path));
    FP4_TRY(check_input(stage, stage->options->statistics.imatrix));
    FP4_TRY(check_input(stage, stage->options->statistics.calibration));
    for (const fp4_file *file = model->store.files; file; file = file->next)
        FP4_TRY(check_input(stage, file->path));
    if (!model->is_folder || !fp4_exists(stage->target))
        return FP4_OK;
    return fp4_list_folder(model->path, check_links, &stage, stage->error);
}

fp4_status fp4_check_apart_from_working_folder(const fp4_stage *stage)
{
    fp4_path here;

    if (!getcwd(here, sizeof here) || !fp4_is_within(here, stage->target))
        return FP4_OK;
    return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST,
                    "%s is the working folder or holds it, and the output would replace it; "
                    "name a new folder, or run the command from outside it",
                    stage->path);
}

/* A single file that is not as we wrote it is its own stranger. */
static fp4_status audit_file(fp4_audit *audit, const char *path, uint64_t bytes,
                             uint64_t checksum_limit, fp4_io_error *error)
{
    const bool has_stamp = fp4_has_stamp(path);
    fp4_checksum checksum;

    *audit = (fp4_audit){0};
    if (has_stamp && bytes <= checksum_limit) {
        FP4_TRY(fp4_checksum_file(&checksum, path, error));
        audit->is_changed = strcmp(checksum.digits, checksum.stamp) != 0;
    }
    if (bytes == 0 || (has_stamp && !audit->is_changed))
        return FP4_OK;
    return fp4_make_path(audit->stranger, error, "%s", fp4_base_name(path));
}

static fp4_status audit_output(fp4_audit *audit, const char *path, const struct stat *info,
                               uint64_t checksum_limit, fp4_io_error *error)
{
    if (!S_ISDIR(info->st_mode))
        return audit_file(audit, path, (uint64_t)info->st_size, checksum_limit, error);

    json_t *manifest = fp4_load_object(path, FP4_MANIFEST_NAME);
    const fp4_status status = fp4_audit_folder(audit, path, manifest, checksum_limit, error);
    json_decref(manifest);
    return status;
}

bool fp4_is_as_written(const char *path)
{
    struct stat info;
    fp4_audit audit;

    return lstat(path, &info) == 0 && (S_ISDIR(info.st_mode) || S_ISREG(info.st_mode)) &&
           audit_output(&audit, path, &info, UINT64_MAX, NULL) == FP4_OK && !audit.stranger[0];
}

static fp4_status not_ours(const fp4_stage *stage, const fp4_audit *audit)
{
    const fp4_status status =
        stage->options->overwrite ? FP4_ERROR_BAD_REQUEST : FP4_ERROR_OUTPUT_EXISTS;
    const char *reason = audit->is_changed ? "has changed since fp4 wrote it"
                                           : "is not known to have been written by fp4";

    if (!stage->model->is_folder)
        return FP4_FAIL(stage->error, status,
                        "%s already exists and %s; move it away or delete it first", stage->path,
                        reason);
    return FP4_FAIL(stage->error, status,
                    "%s already exists, and replacing it would delete %s/%s, which %s; move that "
                    "away or delete it first",
                    stage->path, stage->target, audit->stranger, reason);
}

static bool is_mount_point(const char *folder, const struct stat *info)
{
    fp4_path parent;
    struct stat above;

    return fp4_join(parent, folder, "..", NULL) == FP4_OK && stat(parent, &above) == 0 &&
           above.st_dev != info->st_dev;
}

fp4_status fp4_check_replaceable(const fp4_stage *stage, fp4_thoroughness thoroughness)
{
    const bool is_folder = stage->model->is_folder;
    const uint64_t limit = thoroughness == FP4_FULL_CHECK ? UINT64_MAX : QUICK_CHECKSUM_BYTES;
    struct stat info;
    fp4_audit audit;

    if (lstat(stage->target, &info) != 0)
        return errno == ENOENT ? FP4_OK : FP4_FAIL_TO(stage->error, "read", stage->path);
    if (is_folder ? !S_ISDIR(info.st_mode) : !S_ISREG(info.st_mode))
        return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST,
                        "%s already exists, and is not a %s as the input is", stage->path,
                        is_folder ? "folder" : "file");
    if (is_folder && is_mount_point(stage->target, &info))
        return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST,
                        "%s is a mount point; name a new folder inside it", stage->path);

    FP4_TRY(audit_output(&audit, stage->target, &info, limit, stage->error));
    if (audit.stranger[0])
        return not_ours(stage, &audit);
    if (stage->options->overwrite || fp4_is_vacant(stage->target))
        return FP4_OK;
    return FP4_FAIL(stage->error, FP4_ERROR_OUTPUT_EXISTS, "%s already exists; --force replaces it",
                    stage->path);
}
