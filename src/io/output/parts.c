#include "io/output/parts.h"

#include "io/model/links.h"
#include "io/output/publish.h"
#include "io/output/side_files.h"
#include "io/util/note.h"

#include <inttypes.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_ctim st_ctimespec
#endif

#define RECIPE_DIGITS 16
#define OUTPUTS_NAME  "outputs"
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
    if (!is_recipe(path) || strcmp(path, own) == 0)
        return FP4_OK;
    if (fp4_is_vacant(path)) {
        rmdir(path);
        return FP4_OK;
    }
    return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST,
                    "%s was begun with another input, other options or another number of parts; "
                    "delete it to start again",
                    stage->root);
}

static fp4_status check_recipe(const fp4_stage *stage)
{
    return fp4_list_folder(stage->root, refuse_other_recipe, &stage, stage->error);
}

/* A file that a part reads. Its key is the same on every machine, wherever the file lies. */
typedef struct input {
    const char *path;
    char key[sizeof(fp4_escaped_path) + 16];
} input;

static input shard_input(const fp4_file *file)
{
    input in = {.path = file->path};

    snprintf(in.key, sizeof in.key, "shard %zu", file->number);
    return in;
}

static input side_input(const fp4_stage *stage, const char *path)
{
    input in = {.path = path};
    fp4_escaped_path name;

    snprintf(in.key, sizeof in.key, "file %s",
             fp4_printable(name, sizeof name, fp4_path_in_model(stage->model, path)));
    return in;
}

/* A file that was last changed at the same nanosecond, and has the same inode, is the same file. */
typedef struct identity {
    char text[64];
} identity;

static identity identity_of(const char *path)
{
    struct stat info = {0};
    identity id;

    stat(path, &info);
    snprintf(id.text, sizeof id.text, "%ju %jd.%09ld", (uintmax_t)info.st_ino,
             (intmax_t)info.st_ctim.tv_sec, (long)info.st_ctim.tv_nsec);
    return id;
}

static bool has_value(const json_t *record, const char *member, const char *text)
{
    const char *value = json_string_value(json_object_get(record, member));

    return value && text && strcmp(value, text) == 0;
}

static bool is_same_file(const json_t *records, const input *in)
{
    return has_value(json_object_get(records, in->key), "identity", identity_of(in->path).text);
}

static fp4_status set_record(json_t *records, const input *in, json_t *record)
{
    return json_object_set_new(records, in->key, record) == 0 ? FP4_OK : FP4_ERROR_OUT_OF_MEMORY;
}

static fp4_status record_identity(void *records, const input *in)
{
    return set_record(records, in, json_pack("{s:s}", "identity", identity_of(in->path).text));
}

static fp4_status record_input(const fp4_stage *stage, const input *in)
{
    const identity id = identity_of(in->path);
    fp4_checksum checksum;

    FP4_TRY(fp4_checksum_file(&checksum, in->path, stage->error));
    return set_record(stage->inputs, in,
                      json_pack("{s:s, s:s}", "identity", id.text, "checksum", checksum.digits));
}

fp4_status fp4_record_input(const fp4_stage *stage, const fp4_file *file)
{
    const input in = shard_input(file);

    return fp4_stage_has_parts(stage) ? record_input(stage, &in) : FP4_OK;
}

static fp4_status record_side_file(void *context, const char *path)
{
    const fp4_stage *stage = *(const fp4_stage **)context;
    const input in = side_input(stage, path);

    return record_input(stage, &in);
}

static fp4_status visit_statistics(const fp4_stage *stage,
                                   fp4_status (*visit)(void *context, const input *in),
                                   void *context)
{
    const fp4_statistics *statistics = &stage->options->statistics;

    if (statistics->imatrix)
        FP4_TRY(visit(context, &(input){statistics->imatrix, "imatrix"}));
    if (statistics->calibration)
        FP4_TRY(visit(context, &(input){statistics->calibration, "calibration"}));
    return FP4_OK;
}

/*
 * Statistics can be huge, so a part takes their checksum from a finished part that had the same
 * file. A file that has changed since this part began gets none, and joining then refuses the part.
 */
static fp4_status record_statistics(void *context, const input *in)
{
    const fp4_stage *stage = *(const fp4_stage **)context;
    fp4_path folder;

    if (!is_same_file(stage->inputs, in))
        return FP4_OK;
    for (size_t part = 0; part < stage->options->parts; part++) {
        FP4_TRY(part_path(folder, stage, stage->root, part));

        json_t *records = fp4_load_object(folder, INPUTS_NAME);
        json_t *record =
            is_same_file(records, in) ? json_incref(json_object_get(records, in->key)) : NULL;
        json_decref(records);
        if (record)
            return set_record(stage->inputs, in, record);
    }
    return record_input(stage, in);
}

static bool has_side_files(const fp4_stage *stage, size_t part)
{
    return stage->model->is_folder && part == 0;
}

fp4_status fp4_begin_part(bool *is_done, const fp4_stage *stage)
{
    const fp4_model_options *options = stage->options;
    fp4_path path;

    FP4_TRY(check_recipe(stage));
    FP4_TRY(part_path(path, stage, stage->root, options->part));
    if (options->overwrite)
        FP4_TRY(fp4_discard(stage, path));
    if (!fp4_is_vacant(stage->target))
        fp4_note(&options->observer, "%s exists, and stays until all %zu parts have been run again",
                 stage->path, options->parts);
    *is_done = fp4_exists(path);
    if (*is_done) {
        fp4_note(&options->observer, "an earlier run has written this part, which is kept");
        return FP4_OK;
    }
    if (has_side_files(stage, options->part))
        FP4_TRY(fp4_visit_side_files(stage, record_side_file, &stage));
    return visit_statistics(stage, record_identity, stage->inputs);
}

typedef struct checker {
    const fp4_stage *stage;
    size_t part;
    json_t *records; /* those of the part that have yet to be checked */
} checker;

static fp4_status other_version(const checker *c, const char *path)
{
    return FP4_FAIL(
        c->stage->error, FP4_ERROR_BAD_REQUEST,
        "part %zu was made from another version of %s; run that part again with --force",
        c->part + 1, path);
}

/* The recipe holds only a sample of each tensor, which a fine-tune may have left as it was. */
static fp4_status check_input(void *context, const input *in)
{
    const checker *c = context;
    json_t *own = c->stage->inputs;

    if (!is_same_file(c->records, in)) {
        if (!is_same_file(own, in))
            FP4_TRY(record_input(c->stage, in));

        const json_t *checksum = json_object_get(json_object_get(own, in->key), "checksum");
        if (!has_value(json_object_get(c->records, in->key), "checksum",
                       json_string_value(checksum)))
            return other_version(c, in->path);
    }
    json_object_del(c->records, in->key);
    return FP4_OK;
}

static fp4_status check_side_file(void *context, const char *path)
{
    const checker *c = context;
    const input in = side_input(c->stage, path);

    return check_input(context, &in);
}

static fp4_status check_records(checker *c)
{
    const fp4_stage *stage = c->stage;

    for (const fp4_file *file = stage->model->store.files; file; file = file->next) {
        const input in = shard_input(file);

        if (part_of_file(stage, file) == c->part)
            FP4_TRY(check_input(c, &in));
    }
    FP4_TRY(visit_statistics(stage, check_input, c));
    if (has_side_files(stage, c->part))
        FP4_TRY(fp4_visit_side_files(stage, check_side_file, c));

    /* Any record that is left belongs to a file that has gone. */
    return json_object_size(c->records) == 0 ? FP4_OK : other_version(c, stage->model->path);
}

static fp4_status check_inputs(const fp4_stage *stage, const char *folder, size_t part)
{
    checker c = {stage, part, fp4_load_object(folder, INPUTS_NAME)};
    const fp4_status status = check_records(&c);

    json_decref(c.records);
    return status;
}

/* Moves this run's files, with their lists, to the finished parts in one step. */
static fp4_status hand_in(const fp4_stage *stage)
{
    fp4_io_error *error = stage->error;
    fp4_path part;
    fp4_path path;

    FP4_TRY(visit_statistics(stage, record_statistics, &stage));
    FP4_TRY(fp4_join(part, stage->run, "part", error));
    FP4_TRY(fp4_create_folder(part, FP4_OWNER_ACCESS, error));
    FP4_TRY(fp4_save_object(stage->manifest, part, OUTPUTS_NAME, FP4_OWNER_ACCESS, error));
    FP4_TRY(fp4_save_object(stage->inputs, part, INPUTS_NAME, FP4_OWNER_ACCESS, error));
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

    json_t *manifest = fp4_load_object(folder, OUTPUTS_NAME);
    const bool is_merged = json_object_update(j->manifest, manifest) == 0;
    json_decref(manifest);
    if (is_merged)
        return FP4_OK;
    return FP4_FAIL(
        stage->error, FP4_ERROR_SYSTEM,
        "the list of the files of part %zu is damaged; run that part again with --force", part + 1);
}

static fp4_status join_and_publish(joiner *j, const char *recipe)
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
    const fp4_status status = is_complete ? join_and_publish(&j, own) : FP4_OK;
    json_decref(j.manifest);
    *is_in_place = is_complete && status == FP4_OK;
    if (*is_in_place)
        fp4_discard(stage, own); /* A half-deleted recipe could be taken for unpublished parts. */
    else
        fp4_restore_parts(stage, stage->run);
    return status;
}

static bool holds(const char *recipe, const char *name)
{
    fp4_path path;

    return fp4_join(path, recipe, name, NULL) != FP4_OK || !fp4_is_vacant(path);
}

/* The first part always has a file. Joining moves it on, and publishing takes it away. */
static bool is_published(const char *recipe)
{
    return holds(recipe, "1") && !holds(recipe, "1/" FP4_STAGED_NAME) &&
           !holds(recipe, FP4_STAGED_NAME);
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
