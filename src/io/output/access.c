#include "io/output/access.h"

#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#define GROUP_BITS ((mode_t)S_IRWXG)
#define ALL_RIGHTS ((mode_t)S_IRWXO)

/* What every member of a file's group may do, and what everyone may, each as three bits. */
typedef struct rights {
    mode_t members;
    mode_t everyone;
    gid_t group;
} rights;

#ifdef __linux__
#define ACCESS_LIST "system.posix_acl_access"

/* An access control list can single out anyone, so only what all its entries grant is certain. */
static rights limit_by_list(rights r, const char *path)
{
    enum {
        HEADER_BYTES = 4,
        ENTRY_BYTES = 8,
        RIGHTS_OFFSET = 2
    };
    uint8_t list[4096];
    const ssize_t size = getxattr(path, ACCESS_LIST, list, sizeof list);

    if (size < 0 && errno != ERANGE)
        return r;
    for (ssize_t at = HEADER_BYTES + RIGHTS_OFFSET; at < size; at += ENTRY_BYTES)
        r.everyone &= list[at];
    r.members = r.everyone = size < 0 ? 0 : r.everyone;
    return r;
}

static bool remove_list(const char *path)
{
    return removexattr(path, ACCESS_LIST) == 0 || errno == ENODATA || errno == ENOTSUP;
}
#else
#define limit_by_list(r, path) (r)
#define remove_list(path)      true
#endif

/* A right that the group lacks, as in mode 0604, is not everyone's. */
static rights rights_to(const char *path, const struct stat *info)
{
    const mode_t members = info->st_mode >> 3 & ALL_RIGHTS;
    const rights r = {members, members & info->st_mode, info->st_gid};

    return limit_by_list(r, path);
}

/* A file has only one group, so the members of a second get no more than everyone does. */
static fp4_access limit(fp4_access access, rights r)
{
    if (access.group == FP4_ANY_GROUP && (r.members & ~r.everyone & (S_IROTH | S_IXOTH)))
        access.group = r.group;
    if (access.group != FP4_ANY_GROUP && access.group != r.group)
        r.members = r.everyone;
    access.mode &= S_IRWXU | r.members << 3 | r.everyone;
    return access;
}

fp4_access fp4_limit_access(fp4_access access, const char *path)
{
    struct stat info;

    return stat(path, &info) == 0 ? limit(access, rights_to(path, &info)) : access;
}

fp4_access fp4_limit_to_source(fp4_access access, const char *source, const char *target)
{
    struct stat info;
    fp4_path resolved;

    if (!realpath(source, resolved))
        return fp4_exists(source) ? FP4_OWNER_ACCESS : access;
    access = fp4_limit_access(access, resolved);
    for (char *folder = dirname(resolved); !fp4_is_within(target, folder);
         folder = dirname(folder)) {
        if (stat(folder, &info) != 0)
            return FP4_OWNER_ACCESS;

        rights r = rights_to(folder, &info);
        r.members = r.members & S_IXOTH ? ALL_RIGHTS : 0;
        r.everyone = r.everyone & S_IXOTH ? ALL_RIGHTS : 0;
        access = limit(access, r);
    }
    return access;
}

/*
 * The group's rights must reach the source's group alone. An inherited access control list would
 * extend them to all whom it names. If that cannot be arranged, no group may read the file.
 */
static fp4_status set_group(const char *path, gid_t group, fp4_io_error *error)
{
    struct stat info;

    if (group == FP4_ANY_GROUP || (chown(path, (uid_t)-1, group) == 0 && remove_list(path)))
        return FP4_OK;
    if (stat(path, &info) != 0 || chmod(path, info.st_mode & ~GROUP_BITS) != 0)
        return FP4_FAIL_TO(error, "set the permissions of", path);
    return FP4_OK;
}

fp4_status fp4_create_file(fp4_sink *sink, const char *path, fp4_access access, fp4_io_error *error)
{
    FP4_TRY(fp4_sink_open(sink, path, (access.mode & 0666) | 0600, error));

    const fp4_status status = set_group(path, access.group, error);
    return status == FP4_OK ? FP4_OK : fp4_sink_close(sink, status, error);
}

fp4_status fp4_create_folder(const char *path, fp4_access access, fp4_io_error *error)
{
    if (mkdir(path, access.mode | 0700) != 0)
        return FP4_FAIL_TO(error, "create", path);
    return set_group(path, access.group, error);
}
