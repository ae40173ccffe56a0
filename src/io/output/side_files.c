#include "io/output/side_files.h"

#include "io/output/links.h"
#include "io/output/needed.h"
#include "io/util/note.h"

#include <fnmatch.h>
#include <stdlib.h>

#define LIST_BYTES 1024 /* of names in one note */

typedef enum folder_kind {
    MODEL_FOLDER,
    SUBMODEL_FOLDER, /* one that the model's files name */
    REQUESTED_FOLDER /* one that the user asked for, with all that it holds */
} folder_kind;

/* An entry of a folder. */
typedef struct candidate {
    struct candidate *next;
    const char *path;
    const char *name;
    bool is_folder;
    bool is_rewritten;
    bool is_requested;
    bool is_wanted;
    bool is_read;        /* for the files that it names */
    const char *problem; /* why it cannot be copied, or NULL */
} candidate;

typedef struct copier {
    const fp4_stage *stage;
    const char *rewritten;
    fp4_arena arena;
    char left_out[LIST_BYTES]; /* names for the next note */
} copier;

typedef struct listing {
    copier *copier;
    folder_kind kind;
    candidate *first;
    candidate **end;
} listing;

static const char *path_in_model(const copier *c, const char *path)
{
    return path + strlen(c->stage->model->path) + 1;
}

static bool is_requested(const fp4_stage *stage, const char *name, bool by_exact_name)
{
    for (const char *const *pattern = stage->options->copy; pattern && *pattern; pattern++)
        if (strcmp(*pattern, name) == 0 ||
            (!by_exact_name && fnmatch(*pattern, name, FNM_PERIOD) == 0))
            return true;
    return false;
}

static const char *find_problem(const listing *l, const char *path)
{
    const fp4_stage *stage = l->copier->stage;
    const bool is_top = l->kind == MODEL_FOLDER;
    struct stat info;
    fp4_path resolved;
    fp4_path model;

    if (stat(path, &info) != 0 || !realpath(path, resolved))
        return "is a link to nothing";
    if (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode))
        return "is neither a file nor a folder";
    if (!(is_top && is_requested(stage, fp4_base_name(path), true)) &&
        !fp4_stays_in_model(stage->model, path))
        return is_top ? "is a link out of the model; --copy with its exact name follows it"
                      : "is a link out of the model";
    if (!S_ISDIR(info.st_mode))
        return NULL;

    /* Links could otherwise lead us round in a circle. */
    if (!realpath(stage->model->path, model) || fp4_is_within(model, resolved) ||
        (!is_top && lstat(path, &info) == 0 && S_ISLNK(info.st_mode)))
        return "is a link to a folder";
    return NULL;
}

static bool is_weights(const fp4_model *model, const char *name)
{
    return fp4_is_shard(model, name) || (model->index_name && strcmp(name, model->index_name) == 0);
}

static fp4_status add_candidate(void *context, const char *path)
{
    listing *l = context;
    const fp4_stage *stage = l->copier->stage;
    const char *name = fp4_base_name(path);
    const bool is_top = l->kind == MODEL_FOLDER;
    struct stat info;
    fp4_path resolved;

    if (fp4_is_staging_name(name) || (is_top && is_weights(stage->model, name)) ||
        (realpath(path, resolved) && strcmp(resolved, stage->target) == 0))
        return FP4_OK;

    candidate *entry = fp4_arena_alloc(&l->copier->arena, 1, sizeof *entry);
    FP4_NEED(entry);
    FP4_NEED(entry->path = fp4_arena_text(&l->copier->arena, path, strlen(path)));
    entry->name = fp4_base_name(entry->path);
    entry->is_folder = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
    entry->is_rewritten = is_top && fp4_matches_any(name, l->copier->rewritten);
    entry->is_requested =
        is_top ? is_requested(stage, name, false) : l->kind == REQUESTED_FOLDER && name[0] != '.';
    entry->is_wanted = entry->is_requested || fp4_is_loaded_by_name(name, !is_top);
    entry->problem = find_problem(l, path);
    *l->end = entry;
    l->end = &entry->next;
    return FP4_OK;
}

/* Marks the entries that `referrer` names, then those that they name, and so on. */
/* NOLINTNEXTLINE(misc-no-recursion): each entry is read once */
static fp4_status follow_references(const listing *l, candidate *referrer)
{
    fp4_status status = FP4_OK;
    fp4_mapping text;

    if (referrer->is_read || referrer->problem || referrer->is_folder ||
        !fp4_can_refer(referrer->name))
        return FP4_OK;
    referrer->is_read = true;
    FP4_TRY(fp4_map(&text, referrer->path, l->copier->stage->error));
    for (candidate *entry = l->first; entry && status == FP4_OK; entry = entry->next) {
        if (entry->is_wanted ||
            !fp4_refers_to(referrer->name, &text, entry->name, entry->is_folder))
            continue;
        entry->is_wanted = true;
        status = follow_references(l, entry);
    }
    fp4_unmap(&text);
    return status;
}

/* A misspelt pattern would otherwise leave out a file that the user counts on. */
static fp4_status check_patterns(const listing *l)
{
    const fp4_stage *stage = l->copier->stage;

    for (const char *const *pattern = stage->options->copy; pattern && *pattern; pattern++) {
        const candidate *entry = l->first;

        while (entry && strcmp(*pattern, entry->name) != 0 &&
               fnmatch(*pattern, entry->name, FNM_PERIOD) != 0)
            entry = entry->next;
        if (!entry)
            return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST,
                            "'%s' matches nothing to copy among the names in %s", *pattern,
                            stage->model->path);
    }
    return FP4_OK;
}

static void note_left_out(copier *c)
{
    if (c->left_out[0])
        fp4_note(&c->stage->options->observer,
                 "left out what the model does not need (--copy brings it along): %s", c->left_out);
    c->left_out[0] = '\0';
}

static void leave_out(copier *c, const candidate *entry)
{
    const char *name = path_in_model(c, entry->path);

    if (strlen(c->left_out) + strlen(name) + sizeof ", /" > sizeof c->left_out)
        note_left_out(c);

    const size_t used = strlen(c->left_out);
    snprintf(c->left_out + used, sizeof c->left_out - used, "%s%s%s", used ? ", " : "", name,
             entry->is_folder ? "/" : "");
}

static fp4_status copy_file(const copier *c, const candidate *entry)
{
    const fp4_stage *stage = c->stage;
    fp4_io_error fault;
    fp4_mapping mapping;
    fp4_sink sink;

    FP4_TRY(fp4_map(&mapping, entry->path, stage->error));
    if (fp4_matches_any(entry->name, "*.json *.model") &&
        fp4_check_download(&mapping, entry->path, &fault) != FP4_OK)
        fp4_note(&stage->options->observer, "%s", fault.message);

    fp4_status status =
        fp4_stage_create(&sink, stage, path_in_model(c, entry->path), entry->path, FP4_FULL_ACCESS);
    if (status == FP4_OK)
        status = fp4_stage_close(
            &sink, stage, fp4_sink_write(&sink, 0, mapping.bytes, mapping.size, stage->error));
    fp4_unmap(&mapping);
    return status;
}

static fp4_status copy_folder(copier *c, const char *folder, folder_kind kind);

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the folders, which a path's length limits */
static fp4_status copy_entry(copier *c, const candidate *entry)
{
    const fp4_stage *stage = c->stage;

    if (!entry->is_wanted) {
        leave_out(c, entry);
        return FP4_OK;
    }
    /* The output is no model without its config. */
    if (entry->problem && (entry->is_rewritten || strcmp(entry->name, FP4_CONFIG_NAME) == 0))
        return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST, "%s %s", entry->path, entry->problem);
    if (entry->problem)
        fp4_note(&stage->options->observer, "left out %s, which %s", entry->path, entry->problem);
    if (entry->problem || entry->is_rewritten)
        return FP4_OK;
    if (!entry->is_folder)
        return copy_file(c, entry);
    FP4_TRY(fp4_stage_create_folder(stage, path_in_model(c, entry->path), entry->path));
    return copy_folder(c, entry->path, entry->is_requested ? REQUESTED_FOLDER : SUBMODEL_FOLDER);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static fp4_status copy_folder(copier *c, const char *folder, folder_kind kind)
{
    listing l = {.copier = c, .kind = kind, .end = &l.first};

    FP4_TRY(fp4_list_folder(folder, add_candidate, &l, c->stage->error));
    if (kind == MODEL_FOLDER)
        FP4_TRY(check_patterns(&l));
    for (candidate *entry = l.first; entry; entry = entry->next)
        if (entry->is_wanted)
            FP4_TRY(follow_references(&l, entry));
    for (const candidate *entry = l.first; entry; entry = entry->next)
        FP4_TRY(copy_entry(c, entry));
    return FP4_OK;
}

fp4_status fp4_copy_side_files(const fp4_stage *stage, const char *rewritten)
{
    copier c = {.stage = stage, .rewritten = rewritten};
    const fp4_status status = copy_folder(&c, stage->model->path, MODEL_FOLDER);

    if (status == FP4_OK)
        note_left_out(&c);
    fp4_arena_free(&c.arena);
    return status;
}
