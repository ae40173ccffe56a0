#include "io/model/links.h"

#include <libgen.h>
#include <stdlib.h>

static bool is_in_folder(const char *folder, const char *target)
{
    if (!fp4_is_within(target, folder))
        return false;

    const char *rest = target + strlen(folder);
    return fp4_starts_with(rest, "/.git/annex/objects/") || !strstr(rest, "/.");
}

static bool is_in_blobs(const char *parent, const char *target)
{
    fp4_path blobs;

    return fp4_join(blobs, parent, "blobs", NULL) == FP4_OK && fp4_is_within(target, blobs);
}

/* A model is CACHE/REPOSITORY/snapshots/REVISION. Its blobs are the repository's, or shared. */
static bool is_in_cache(const char *folder, const char *target)
{
    const char *snapshots = strstr(folder, "/snapshots/");
    fp4_path repository;

    return snapshots &&
           fp4_make_path(repository, NULL, "%.*s", (int)(snapshots - folder), folder) == FP4_OK &&
           (is_in_blobs(repository, target) || is_in_blobs(dirname(repository), target));
}

/*
 * In a tree of links that mirrors another model, each leads to the same place within the folder of
 * the real weights. If that model is in Hugging Face's cache, they all lead to one folder of blobs.
 */
static bool is_beside_weights(const fp4_model *model, const char *link, const char *target)
{
    fp4_path shard;

    for (const fp4_file *file = model->store.files; file; file = file->next) {
        if (!realpath(file->path, shard))
            continue;
        shard[fp4_base_name(shard) - shard] = '\0';
        if (fp4_starts_with(target, shard) &&
            (fp4_ends_with(shard, "/blobs/") ||
             strcmp(target + strlen(shard), fp4_path_in_model(model, link)) == 0))
            return true;
    }
    return false;
}

bool fp4_stays_in_model(const fp4_model *model, const char *path)
{
    struct stat info;
    fp4_path folder;
    fp4_path target;

    if (lstat(path, &info) != 0 || !S_ISLNK(info.st_mode))
        return true;
    if (!realpath(model->path, folder) || !realpath(path, target))
        return false;
    if (fp4_is_within(target, folder))
        return is_in_folder(folder, target);
    return is_in_cache(folder, target) || is_beside_weights(model, path, target);
}
