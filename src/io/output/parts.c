#include "io/output/parts.h"

#include "io/output/publish.h"

#include <inttypes.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_ctim st_ctimespec
#endif

#define RECIPE_DIGITS 16
#define MANIFEST_NAME "manifest"
#define INPUTS_NAME   "inputs"

static size_t part_of_file(const fp4_stage *stage, const fp4_file *file)
{
    return stage->model->is_folder ? file->number % stage->options->parts : 0;
}

bool fp4_part_has_file(const fp4_stage *stage, const fp4_file *file)
{
    return !fp4_stage_has_parts(stage) || part_of_file(stage, file) == stage->options->part;
}

static fp4_status recipe_path(fp4_path path, const fp4_stage *stage, const char *parent)
{
    return fp4_make_path(path, stage->error, "%s/%0*" PRIx64, parent, RECIPE_DIGITS, stage->recipe);
}

static fp4_status part_path(fp4_path path, const fp4_stage *stage, const char *parent, size_t part)
{
    fp4_path recipe;

    FP4_TRY(recipe_path(recipe, stage, parent));
    return fp4_make_path(path, stage->error, "%s/%zu", recipe, part + 1);
}

static bool is_recipe(const char *path)
{
    const char *name = fp4_base_name(path);

    return strlen(name) == RECIPE_DIGITS && strspn(name, "0123456789abcdef") == RECIPE_DIGITS;
}

static fp4_status refuse_other_recipe(void *context, const char *path)
{
    const fp4_stage *stage = *(const fp4_stage **)context;
    fp4_path own;

    FP4_TRY(recipe_path(own, stage, stage->root));
    if (!is_recipe(path) || strcmp(path, own) == 0 || rmdir(path) == 0 || errno == ENOENT)
        return FP4_OK;
    return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST,
                    "%s was begun with another input, other options or another number of parts; "
                    "delete it to start again",
                    stage->root);
}

static fp4_status check_recipe(const fp4_stage *stage)
{
    return fp4_list_folder(stage->root, refuse_other_recipe, &stage, stage->error);
}

fp4_status fp4_begin_part(bool *is_done, const fp4_stage *stage)
{
    fp4_path path;

    FP4_TRY(check_recipe(stage));
    FP4_TRY(part_path(path, stage, stage->root, stage->options->part));
    if (stage->options->overwrite)
        FP4_TRY(fp4_discard(stage, path));
    *is_done = fp4_exists(path);
    return FP4_OK;
}

/* A file that was last changed at the same nanosecond, and has the same inode, is the same file. */
static json_t *identity_of(const fp4_file *file)
{
    struct stat info;

    if (stat(file->path, &info) != 0)
        return json_null();
    return json_sprintf("%ju %jd.%09ld", (uintmax_t)info.st_ino, (intmax_t)info.st_ctim.tv_sec,
                        (long)info.st_ctim.tv_nsec);
}

typedef struct input_key {
    char text[24];
} input_key;

static input_key key_of(const fp4_file *file)
{
    input_key key;

    snprintf(key.text, sizeof key.text, "%zu", file->number);
    return key;
}

fp4_status fp4_record_input(const fp4_stage *stage, const fp4_file *file)
{
    fp4_checksum checksum;

    if (!fp4_stage_has_parts(stage))
        return FP4_OK;
    FP4_TRY(fp4_checksum_file(&checksum, file->path, stage->error));

    json_t *record =
        json_pack("{s:o, s:s}", "file", identity_of(file), "checksum", checksum.digits);
    return json_object_set_new(stage->inputs, key_of(file).text, record) == 0
               ? FP4_OK
               : FP4_ERROR_OUT_OF_MEMORY;
}

/* The recipe holds only a sample of each tensor, which a fine-tune may have left as it was. */
static fp4_status check_input(const fp4_stage *stage, const fp4_file *file, const json_t *record)
{
    const char *digits = json_string_value(json_object_get(record, "checksum"));
    json_t *identity = identity_of(file);
    const bool is_same_file = json_equal(identity, json_object_get(record, "file"));
    fp4_checksum checksum;

    json_decref(identity);
    if (is_same_file)
        return FP4_OK;
    FP4_TRY(fp4_checksum_file(&checksum, file->path, stage->error));
    if (digits && strcmp(digits, checksum.digits) == 0)
        return FP4_OK;
    return FP4_FAIL(
        stage->error, FP4_ERROR_BAD_REQUEST,
        "part %zu was made from another version of %s; run that part again with --force",
        part_of_file(stage, file) + 1, file->path);
}

static fp4_status check_inputs(const fp4_stage *stage, const char *folder, size_t part)
{
    json_t *inputs = fp4_read_record(folder, INPUTS_NAME);
    fp4_status status = FP4_OK;

    for (const fp4_file *file = stage->model->store.files; file && !status; file = file->next)
        if (part_of_file(stage, file) == part)
            status = check_input(stage, file, json_object_get(inputs, key_of(file).text));
    json_decref(inputs);
    return status;
}

/* Moves this run's files, with their records, to the finished parts in one step. */
static fp4_status hand_in(const fp4_stage *stage)
{
    fp4_io_error *error = stage->error;
    fp4_path part;
    fp4_path path;

    FP4_TRY(fp4_join(part, stage->run, "part", error));
    FP4_TRY(fp4_create_folder(part, FP4_OWNER_ACCESS, error));
    FP4_TRY(fp4_write_record(stage->manifest, part, MANIFEST_NAME, FP4_OWNER_ACCESS, error));
    FP4_TRY(fp4_write_record(stage->inputs, part, INPUTS_NAME, FP4_OWNER_ACCESS, error));
    FP4_TRY(fp4_join(path, part, FP4_STAGED_NAME, error));
    if (rename(stage->folder, path) != 0)
        return FP4_FAIL_TO(error, "create", path);
    FP4_TRY(fp4_flush_folders(part, error));

    /* A part with another recipe may have ended since we began. */
    FP4_TRY(check_recipe(stage));
    FP4_TRY(recipe_path(path, stage, stage->root));
    if (mkdir(path, 0700) != 0 && errno != EEXIST)
        return FP4_FAIL_TO(error, "create", path);
    FP4_TRY(part_path(path, stage, stage->root, stage->options->part));
    return rename(part, path) == 0 ? FP4_OK : FP4_FAIL_TO(error, "create", path);
}

static bool has_all_parts(const fp4_stage *stage, const char *parent)
{
    fp4_path path;

    for (size_t part = 0; part < stage->options->parts; part++)
        if (part_path(path, stage, parent, part) != FP4_OK || !fp4_exists(path))
            return false;
    return true;
}

typedef struct joiner {
    const fp4_stage *stage;
    fp4_path folder;
    json_t *manifest;
} joiner;

static fp4_status move_entry(void *context, const char *path)
{
    const joiner *j = context;
    fp4_path place;

    /* If the part has been run again, an earlier try may have left its namesake here. */
    FP4_TRY(fp4_join(place, j->folder, fp4_base_name(path), j->stage->error));
    fp4_remove_tree(place);
    return rename(path, place) == 0 ? FP4_OK : FP4_FAIL_TO(j->stage->error, "create", place);
}

static fp4_status join_part(joiner *j, size_t part)
{
    const fp4_stage *stage = j->stage;
    fp4_path folder;
    fp4_path files;

    FP4_TRY(part_path(folder, stage, stage->run, part));
    FP4_TRY(check_inputs(stage, folder, part));
    FP4_TRY(fp4_join(files, folder, FP4_STAGED_NAME, stage->error));
    if (fp4_exists(files))
        FP4_TRY(fp4_list_folder(files, move_entry, j, stage->error));
    rmdir(files);

    json_t *manifest = fp4_read_record(folder, MANIFEST_NAME);
    const bool is_merged = json_object_update(j->manifest, manifest) == 0;
    json_decref(manifest);
    if (is_merged)
        return FP4_OK;
    return FP4_FAIL(stage->error, FP4_ERROR_SYSTEM,
                    "the record of part %zu is damaged; run that part again with --force",
                    part + 1);
}

static fp4_status join(joiner *j, const char *recipe)
{
    const fp4_stage *stage = j->stage;
    fp4_path old_manifest;

    FP4_NEED(j->manifest);
    FP4_TRY(fp4_join(j->folder, recipe, FP4_STAGED_NAME, stage->error));
    if (!fp4_exists(j->folder))
        FP4_TRY(fp4_create_folder(j->folder, fp4_stage_folder_access(stage), stage->error));
    FP4_TRY(fp4_join(old_manifest, j->folder, FP4_MANIFEST_NAME, stage->error));
    unlink(old_manifest);
    for (size_t part = 0; part < stage->options->parts; part++)
        FP4_TRY(join_part(j, part));
    return fp4_publish(stage, j->folder, j->manifest);
}

fp4_status fp4_end_part(bool *is_in_place, const fp4_stage *stage)
{
    fp4_path shared;
    fp4_path own;

    if (!stage->is_done)
        FP4_TRY(hand_in(stage));
    if (!has_all_parts(stage, stage->root))
        return FP4_OK;
    FP4_TRY(recipe_path(shared, stage, stage->root));
    FP4_TRY(recipe_path(own, stage, stage->run));
    if (rename(shared, own) != 0)
        return errno == ENOENT ? FP4_OK : FP4_FAIL_TO(stage->error, "move", shared);

    /* Another process may have discarded its part since we looked, in order to redo it. */
    const bool is_complete = has_all_parts(stage, stage->run);
    joiner j = {.stage = stage, .manifest = json_object()};
    const fp4_status status = is_complete ? join(&j, own) : FP4_OK;
    json_decref(j.manifest);
    *is_in_place = is_complete && status == FP4_OK;
    if (!*is_in_place)
        fp4_restore_parts(stage, stage->run);
    return status;
}

/* The first part always has a file. Publishing takes the joined folder, or the one file in it. */
static bool is_published(const char *recipe)
{
    fp4_path path;

    if (fp4_join(path, recipe, "1", NULL) != FP4_OK || !fp4_exists(path) ||
        fp4_join(path, recipe, "1/" FP4_STAGED_NAME, NULL) != FP4_OK || fp4_exists(path))
        return false;
    return fp4_join(path, recipe, FP4_STAGED_NAME, NULL) == FP4_OK &&
           (rmdir(path) == 0 || errno == ENOENT);
}

static fp4_status restore_recipe(void *context, const char *path)
{
    const fp4_stage *stage = *(const fp4_stage **)context;
    fp4_path place;

    FP4_TRY(fp4_join(place, stage->root, fp4_base_name(path), NULL));
    if (is_recipe(path) && !is_published(path))
        rename(path, place);
    return FP4_OK;
}

void fp4_restore_parts(const fp4_stage *stage, const char *run)
{
    fp4_list_folder(run, restore_recipe, &stage, NULL);
}
