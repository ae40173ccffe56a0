#include "io/output/access.h"

#include <unistd.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#define GROUP_BITS ((mode_t)S_IRWXG)

/* Under an access control list, the group's bits are a mask and may exceed the group's rights. */
static bool has_access_list(const char *path)
{
#ifdef __linux__
    return getxattr(path, "system.posix_acl_access", NULL, 0) > 0;
#else
    (void)path;
    return false;
#endif
}

fp4_access fp4_limit_access(fp4_access access, const char *path)
{
    struct stat info;

    if (stat(path, &info) != 0)
        return access;
    access.mode &= info.st_mode;
    if ((info.st_mode & (S_IRGRP | S_IROTH)) != S_IRGRP)
        return access;
    if (has_access_list(path) || (access.group != FP4_ANY_GROUP && access.group != info.st_gid))
        access.mode &= ~GROUP_BITS;
    access.group = info.st_gid;
    return access;
}

/* If we cannot give the file to the source's group, no group may read it. */
static fp4_status set_group(const char *path, gid_t group, fp4_io_error *error)
{
    struct stat info;

    if (group == FP4_ANY_GROUP || chown(path, (uid_t)-1, group) == 0)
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
