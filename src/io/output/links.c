#include "io/output/links.h"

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

/* This is what `ln -s model/ *` makes, whether or not that model's own files are links to blobs. */
static bool is_beside_weights(const fp4_model *model, const char *link, const char *target)
{
    const size_t length = (size_t)(fp4_base_name(target) - target);
    fp4_path shard;

    for (const fp4_file *file = model->store.files; file; file = file->next) {
        if (!realpath(file->path, shard) || (size_t)(fp4_base_name(shard) - shard) != length ||
            memcmp(shard, target, length) != 0)
            continue;
        shard[length] = '\0';
        return strcmp(fp4_base_name(link), fp4_base_name(target)) == 0 ||
               fp4_ends_with(shard, "/blobs/");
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
