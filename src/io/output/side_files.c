#include "io/output/side_files.h"

#include "io/model/links.h"
#include "io/output/needed.h"
#include "io/util/note.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

#define LIST_BYTES 1024 /* of names in one note */

/* Why an entry is copied. Each reason includes all that the ones before it bring along. */
typedef enum need {
    UNWANTED,
    ON_THE_WAY, /* a folder that leads to something wanted */
    LOADED,     /* for a folder, this includes what loaders ask for in it */
    REQUESTED   /* for a folder, this includes all its visible entries */
} need;

/* The model's folder, or something in it. A folder is listed only when its entries matter. */
typedef struct entry {
    struct entry *parent;
    struct entry *children;
    struct entry *next;
    const char *path;
    const char *name;
    const char *problem; /* why it cannot be copied, or NULL */
    need need;
    bool is_folder;
    bool is_listed;
    bool is_inferred; /* it is wanted only because another file names it */
} entry;

typedef struct tree {
    const fp4_stage *stage;
    fp4_arena arena;
    entry root;
} tree;

/* Whether the user gave this very path, or one that leads through it. */
static bool is_requested_exactly(const fp4_stage *stage, const char *name)
{
    for (const char *const *pattern = stage->options->copy; pattern && *pattern; pattern++)
        if (fp4_starts_with(*pattern, name) && strchr("/", (*pattern)[strlen(name)]))
            return true;
    return false;
}

static const char *find_problem(const fp4_stage *stage, const char *path)
{
    const char *name = fp4_path_in_model(stage->model, path);
    struct stat info;
    fp4_path resolved;
    fp4_path model;

    if (stat(path, &info) != 0 || !realpath(path, resolved))
        return errno == EACCES ? "cannot be read" : "is a link to nothing";
    if (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode))
        return "is neither a file nor a folder";
    if (!is_requested_exactly(stage, name) && !fp4_stays_in_model(stage->model, path))
        return "is a link out of the model; --copy with its exact name follows it";
    if (access(path, R_OK) != 0)
        return "cannot be read";
    if (!S_ISDIR(info.st_mode))
        return NULL;

    /* Links could otherwise lead us round in a circle. */
    if (!realpath(stage->model->path, model) || fp4_is_within(model, resolved) ||
        (strchr(name, '/') && lstat(path, &info) == 0 && S_ISLNK(info.st_mode)))
        return "is a link to a folder";
    return NULL;
}

bool fp4_may_copy(const fp4_stage *stage, const char *name)
{
    struct stat info;
    fp4_path path;

    return fp4_join(path, stage->model->path, name, NULL) == FP4_OK && stat(path, &info) == 0 &&
           S_ISREG(info.st_mode) && !find_problem(stage, path);
}

static bool is_weights(const fp4_model *model, const char *name)
{
    return fp4_is_shard(model, name) || (model->index_name && strcmp(name, model->index_name) == 0);
}

/* A place in the tree, for the functions that are called back. */
typedef struct cursor {
    tree *tree;
    entry *folder;
    entry **end; /* of the folder's children, while it is being listed */
} cursor;

static fp4_status add_entry(void *context, const char *path)
{
    cursor *c = context;
    const fp4_stage *stage = c->tree->stage;
    const char *name = fp4_base_name(path);
    struct stat info;
    fp4_path resolved;

    if (fp4_is_staging_name(name) || (!c->folder->parent && is_weights(stage->model, name)) ||
        (realpath(path, resolved) && strcmp(resolved, stage->target) == 0))
        return FP4_OK;

    entry *e = fp4_arena_alloc(&c->tree->arena, 1, sizeof *e);
    FP4_NEED(e);
    FP4_NEED(e->path = fp4_arena_text(&c->tree->arena, path, strlen(path)));
    e->parent = c->folder;
    e->name = fp4_base_name(e->path);
    e->is_folder = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
    e->problem = find_problem(stage, path);
    *c->end = e;
    c->end = &e->next;
    return FP4_OK;
}

/* A file has no children, nor has a folder that may not be copied. */
static fp4_status list(tree *t, entry *e)
{
    if (!e->is_folder || e->problem || e->is_listed)
        return FP4_OK;
    e->is_listed = true;
    return fp4_list_folder(e->path, add_entry, &(cursor){t, e, &e->children}, t->stage->error);
}

/* Copies the first part of a path, and returns the rest. */
static const char *split(char part[NAME_MAX + 1], const char *path)
{
    path += strspn(path, "/");

    const size_t length = strcspn(path, "/");
    snprintf(part, NAME_MAX + 1, "%.*s", (int)length, path);
    return path + length + strspn(path + length, "/");
}

/* Sets `found` to the visible entry whose name is `stem` and `ending`, or to NULL. */
static fp4_status find_child(entry **found, tree *t, entry *folder, const char *stem,
                             const char *ending)
{
    FP4_TRY(list(t, folder));
    for (*found = folder->children; *found; *found = (*found)->next) {
        const char *name = (*found)->name;

        if (name[0] != '.' && fp4_starts_with(name, stem) &&
            strcmp(name + strlen(stem), ending) == 0)
            break;
    }
    return FP4_OK;
}

/* NOLINTBEGIN(misc-no-recursion): an entry's need only grows, and a path's length limits the depth
 */

static fp4_status want(tree *t, entry *e, need reason);

static fp4_status infer(tree *t, entry *e)
{
    if (!e || e->need >= LOADED)
        return FP4_OK;
    FP4_TRY(want(t, e, LOADED));
    e->is_inferred = true;
    return FP4_OK;
}

static fp4_status infer_code(tree *t, entry *folder, const char *stem)
{
    entry *code;

    FP4_TRY(find_child(&code, t, folder, stem, ".py"));
    return code && !code->is_folder ? infer(t, code) : FP4_OK;
}

static fp4_status follow_reference(void *context, const char *path, fp4_reference kind)
{
    const cursor *c = context;
    entry *e = c->folder;
    char part[NAME_MAX + 1];

    while (e && *path && !e->problem) {
        path = split(part, path);
        if (kind == FP4_NAMES_MODULE && !*path)
            FP4_TRY(infer_code(c->tree, e, part));
        if (strcmp(part, "..") == 0)
            e = e->parent;
        else if (part[0] && strcmp(part, ".") != 0)
            FP4_TRY(find_child(&e, c->tree, e, part, ""));
        /* Importing a module runs the __init__.py of each package on the way to it. */
        if (kind == FP4_NAMES_MODULE && e)
            FP4_TRY(infer_code(c->tree, e, "__init__"));
    }
    /* An entry with a problem is wanted so that a note explains its absence. */
    if (e && (e->problem || kind == (e->is_folder ? FP4_NAMES_SUBMODEL : FP4_NAMES_FILE)))
        return infer(c->tree, e);
    return FP4_OK;
}

static fp4_status follow_references(tree *t, const entry *referrer)
{
    fp4_mapping text;

    FP4_TRY(fp4_map(&text, referrer->path, t->stage->error));

    const fp4_status status = fp4_visit_references(referrer->name, &text, follow_reference,
                                                   &(cursor){t, referrer->parent, NULL});
    fp4_unmap(&text);
    return status;
}

/* Marks an entry, the folders that lead to it, and all that it brings along. */
static fp4_status want(tree *t, entry *e, need reason)
{
    e->is_inferred = false;
    if (e->need >= reason)
        return FP4_OK;
    e->need = reason;
    for (entry *folder = e->parent; folder && !folder->need; folder = folder->parent)
        folder->need = ON_THE_WAY;
    if (!e->is_folder && !e->problem && fp4_can_refer(e->name))
        return follow_references(t, e);

    FP4_TRY(list(t, e));
    for (entry *child = e->children; child; child = child->next) {
        if (reason == REQUESTED && child->name[0] != '.')
            FP4_TRY(want(t, child, REQUESTED));
        else if (fp4_is_loaded_by_name(child->name, e->parent != NULL))
            FP4_TRY(want(t, child, LOADED));
    }
    return FP4_OK;
}

/* Each part of a pattern is a name or a glob for one level of folders. */
static fp4_status request(bool *has_matched, tree *t, entry *folder, const char *pattern)
{
    char part[NAME_MAX + 1];
    const char *rest = split(part, pattern);

    FP4_TRY(list(t, folder));
    for (entry *e = folder->children; e; e = e->next) {
        if (strcmp(part, e->name) != 0 && fnmatch(part, e->name, FNM_PERIOD) != 0)
            continue;
        *has_matched |= !*rest;
        FP4_TRY(*rest ? request(has_matched, t, e, rest) : want(t, e, REQUESTED));
    }
    return FP4_OK;
}

/* NOLINTEND(misc-no-recursion) */

static fp4_status choose(tree *t, const fp4_stage *stage)
{
    *t = (tree){stage, .root = {.path = stage->model->path, .is_folder = true}};
    FP4_TRY(want(t, &t->root, LOADED));
    for (const char *const *pattern = stage->options->copy; pattern && *pattern; pattern++) {
        bool has_matched = false;

        /* A misspelt pattern would otherwise leave out a file that the user counts on. */
        if (**pattern != '/')
            FP4_TRY(request(&has_matched, t, &t->root, *pattern));
        if (!has_matched)
            return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST,
                            "'%s' matches nothing to copy among the names in %s", *pattern,
                            stage->model->path);
    }
    return FP4_OK;
}

/* Steps through the entries of all wanted folders, each folder before its own. */
static const entry *next_entry(const entry *e)
{
    if (e->need && e->children)
        return e->children;
    while (e && !e->next)
        e = e->parent;
    return e ? e->next : NULL;
}

static bool is_unwanted(const entry *e)
{
    return e->need == UNWANTED;
}

static bool is_inferred(const entry *e)
{
    return e->is_inferred && !e->problem;
}

static void note_entries(const tree *t, const char *heading, bool (*is_named)(const entry *))
{
    const fp4_observer *observer = &t->stage->options->observer;
    char names[LIST_BYTES] = "";

    for (const entry *e = t->root.children; e; e = next_entry(e)) {
        const char *name = fp4_path_in_model(t->stage->model, e->path);

        if (!is_named(e))
            continue;
        if (names[0] && strlen(names) + strlen(name) + sizeof ", /" > sizeof names) {
            fp4_note(observer, "%s: %s", heading, names);
            names[0] = '\0';
        }

        const size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s%s", used ? ", " : "", name,
                 e->is_folder ? "/" : "");
    }
    if (names[0])
        fp4_note(observer, "%s: %s", heading, names);
}

static fp4_status copy_file(const fp4_stage *stage, const entry *e, const char *name)
{
    fp4_io_error fault;
    fp4_mapping mapping;
    fp4_sink sink;

    FP4_TRY(fp4_map(&mapping, e->path, stage->error));
    if (fp4_matches_any(e->name, "*.json *.model") &&
        fp4_check_download(&mapping, e->path, &fault) != FP4_OK)
        fp4_note(&stage->options->observer, "%s", fault.message);

    fp4_status status = fp4_stage_create(&sink, stage, name, e->path, FP4_FULL_ACCESS);
    if (status == FP4_OK)
        status = fp4_stage_close(
            &sink, stage, fp4_sink_write(&sink, 0, mapping.bytes, mapping.size, stage->error));
    fp4_unmap(&mapping);
    return status;
}

static fp4_status copy_entry(const fp4_stage *stage, const entry *e, const char *rewritten)
{
    const char *name = fp4_path_in_model(stage->model, e->path);

    /* The output is no model without its config. */
    if (e->problem && strcmp(e->name, FP4_CONFIG_NAME) == 0)
        return FP4_FAIL(stage->error, FP4_ERROR_BAD_REQUEST, "%s %s", e->path, e->problem);
    if (e->problem)
        fp4_note(&stage->options->observer, "left out %s, which %s", e->path, e->problem);
    if (e->problem || fp4_matches_any(name, rewritten))
        return FP4_OK;
    return e->is_folder ? fp4_stage_create_folder(stage, name, e->path) : copy_file(stage, e, name);
}

fp4_status fp4_copy_side_files(const fp4_stage *stage, const char *rewritten)
{
    tree t;
    fp4_status status = choose(&t, stage);

    for (const entry *e = t.root.children; e && status == FP4_OK; e = next_entry(e))
        if (e->need)
            status = copy_entry(stage, e, rewritten);
    if (status == FP4_OK) {
        note_entries(&t, "copied what the model's own files name", is_inferred);
        note_entries(&t, "left out what is not known to be needed (--copy brings it along)",
                     is_unwanted);
    }
    fp4_arena_free(&t.arena);
    return status;
}

fp4_status fp4_check_side_files(const fp4_stage *stage)
{
    tree t;
    const fp4_status status = choose(&t, stage);

    fp4_arena_free(&t.arena);
    return status;
}

fp4_status fp4_visit_side_files(const fp4_stage *stage,
                                fp4_status (*visit)(void *context, const char *path), void *context)
{
    fp4_path index;
    tree t;

    if (stage->model->index_name) {
        FP4_TRY(fp4_join(index, stage->model->path, stage->model->index_name, stage->error));
        FP4_TRY(visit(context, index));
    }

    fp4_status status = choose(&t, stage);
    for (const entry *e = t.root.children; e && status == FP4_OK; e = next_entry(e))
        if (e->need && !e->problem && !e->is_folder)
            status = visit(context, e->path);
    fp4_arena_free(&t.arena);
    return status;
}
