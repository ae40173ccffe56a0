#include "io/util/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Below this, a hint costs more than it saves. */
#define LEAST_HINT_BYTES ((size_t)1 << 16)

#define OPEN_FOLDERS 16 /* how many a walk may hold open at once */

fp4_status fp4_make_path(fp4_path path, fp4_io_error *error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    const int length = vsnprintf(path, sizeof(fp4_path), format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof(fp4_path))
        return FP4_FAIL(error, FP4_ERROR_SYSTEM, "a path is too long: %.200s...", path);
    return FP4_OK;
}

fp4_status fp4_join(fp4_path path, const char *folder, const char *name, fp4_io_error *error)
{
    return fp4_make_path(path, error, "%s/%s", folder, name);
}

const char *fp4_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

bool fp4_is_within(const char *path, const char *place)
{
    const size_t length = strlen(place);

    return strncmp(path, place, length) == 0 &&
           (length == 1 || path[length] == '/' || !path[length]);
}

bool fp4_exists(const char *path)
{
    struct stat info;

    return lstat(path, &info) == 0;
}

static fp4_status map_open_file(fp4_mapping *mapping, int file, const char *path,
                                fp4_io_error *error)
{
    struct stat info;

    if (fstat(file, &info) != 0)
        return FP4_FAIL_TO(error, "read", path);
    if (!S_ISREG(info.st_mode))
        return FP4_FAIL(error, FP4_ERROR_BAD_FILE, "%s is not a regular file", path);
    if ((uintmax_t)info.st_size > PTRDIFF_MAX)
        return FP4_FAIL(error, FP4_ERROR_LIMIT, "%s is too large for this address space", path);

    const size_t size = (size_t)info.st_size;
    const void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : "";
    if (bytes == MAP_FAILED)
        return FP4_FAIL_TO(error, "map", path);
    *mapping = (fp4_mapping){bytes, size};
    return FP4_OK;
}

fp4_status fp4_map(fp4_mapping *mapping, const char *path, fp4_io_error *error)
{
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not hang us */

    if (file < 0)
        return FP4_FAIL_TO(error, "open", path);
    const fp4_status status = map_open_file(mapping, file, path, error);
    close(file);
    return status;
}

void fp4_unmap(fp4_mapping *mapping)
{
    if (mapping->size > 0)
        munmap((void *)(uintptr_t)mapping->bytes, mapping->size);
    *mapping = (fp4_mapping){0};
}

static void advise(const void *bytes, size_t size, int advice)
{
    const uintptr_t skew = (uintptr_t)bytes % (uintptr_t)sysconf(_SC_PAGESIZE);

    if (size >= LEAST_HINT_BYTES)
        madvise((void *)((uintptr_t)bytes - skew), size + skew, advice);
}

void fp4_will_read(const void *bytes, size_t size)
{
#ifdef MADV_POPULATE_READ
    advise(bytes, size, MADV_POPULATE_READ);
#else
    advise(bytes, size, MADV_WILLNEED);
#endif
}

void fp4_have_read(const void *bytes, size_t size)
{
    advise(bytes, size, MADV_DONTNEED);
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

fp4_status fp4_list_folder(const char *folder, fp4_status (*visit)(void *context, const char *path),
                           void *context, fp4_io_error *error)
{
    struct dirent **entries;
    const int count = scandir(folder, &entries, NULL, by_bytes);
    fp4_status status = FP4_OK;

    if (count < 0)
        return FP4_FAIL_TO(error, "list", folder);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        fp4_path path;

        if (status == FP4_OK && strcmp(name, ".") != 0 && strcmp(name, "..") != 0) {
            status = fp4_join(path, folder, name, error);
            status = status == FP4_OK ? visit(context, path) : status;
        }
        free(entries[i]);
    }
    free(entries);
    return status;
}

static fp4_status refuse_entry(void *context, const char *path)
{
    (void)context, (void)path;
    return FP4_ERROR_OUTPUT_EXISTS;
}

bool fp4_is_vacant(const char *path)
{
    return !fp4_exists(path) || fp4_list_folder(path, refuse_entry, NULL, NULL) == FP4_OK;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    remove(path);
    return 0;
}

void fp4_remove_tree(const char *path)
{
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

fp4_status fp4_flush_folder(const char *folder, fp4_io_error *error)
{
    const int file = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    /* A folder that we may only write to cannot be flushed, nor can any on some file systems. */
    if (file < 0)
        return errno == EACCES ? FP4_OK : FP4_FAIL_TO(error, "open", folder);
    const fp4_status status =
        fsync(file) == 0 || errno == EINVAL ? FP4_OK : FP4_FAIL_TO(error, "flush", folder);
    close(file);
    return status;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the folders, which a path's length limits */
static fp4_status flush_entry(void *error, const char *path)
{
    struct stat info;

    if (lstat(path, &info) != 0 || !S_ISDIR(info.st_mode))
        return FP4_OK;
    FP4_TRY(fp4_list_folder(path, flush_entry, error, error));
    return fp4_flush_folder(path, error);
}

fp4_status fp4_flush_folders(const char *folder, fp4_io_error *error)
{
    return flush_entry(error, folder);
}

fp4_status fp4_sink_open(fp4_sink *sink, const char *path, mode_t mode, fp4_io_error *error)
{
    FP4_TRY(fp4_make_path(sink->path, error, "%s", path));

    const int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file < 0)
        return FP4_FAIL_TO(error, "create", sink->path);
    sink->stream = fdopen(file, "wb");
    if (sink->stream)
        return FP4_OK;
    close(file);
    return FP4_ERROR_OUT_OF_MEMORY;
}

static bool flush(fp4_sink *sink)
{
    return fflush(sink->stream) == 0 && !ferror(sink->stream);
}

fp4_status fp4_sink_flush(fp4_sink *sink, fp4_io_error *error)
{
    return flush(sink) ? FP4_OK : FP4_FAIL_TO(error, "write", sink->path);
}

fp4_status fp4_sink_extend(fp4_sink *sink, uint64_t size, fp4_io_error *error)
{
    if (!flush(sink) || ftruncate(fileno(sink->stream), (off_t)size) != 0)
        return FP4_FAIL_TO(error, "write", sink->path);
    return FP4_OK;
}

fp4_status fp4_sink_write(const fp4_sink *sink, uint64_t offset, const void *bytes, size_t size,
                          fp4_io_error *error)
{
    const int file = fileno(sink->stream);

    for (size_t done = 0; done < size;) {
        const ssize_t count =
            pwrite(file, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return FP4_FAIL_TO(error, "write", sink->path);
        done += count < 0 ? 0 : (size_t)count;
    }
#ifdef SYNC_FILE_RANGE_WRITE
    /* The disk then works while we compute, and closing has little left to wait for. */
    if (size >= LEAST_HINT_BYTES)
        sync_file_range(file, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
#endif
    return FP4_OK;
}

fp4_status fp4_sink_close(fp4_sink *sink, fp4_status status, fp4_io_error *error)
{
    if (status == FP4_OK && (!flush(sink) || fsync(fileno(sink->stream)) != 0))
        status = FP4_FAIL_TO(error, "write", sink->path);
    if (fclose(sink->stream) != 0 && status == FP4_OK)
        status = FP4_FAIL_TO(error, "write", sink->path);
    return status;
}
