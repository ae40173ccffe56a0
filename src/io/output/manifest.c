#include "io/output/manifest.h"

fp4_status fp4_manifest_add(json_t *manifest, const char *name, const fp4_checksum *checksum)
{
    fp4_escaped_path key;
    json_t *entry = checksum ? json_pack("{s:I, s:s}", "bytes", (json_int_t)checksum->bytes,
                                         "checksum", checksum->digits)
                             : json_object();

    if (json_object_set_new(manifest, fp4_printable(key, sizeof key, name), entry) != 0)
        return FP4_ERROR_OUT_OF_MEMORY;
    return FP4_OK;
}

json_t *fp4_load_object(const char *folder, const char *name)
{
    fp4_path path;
    fp4_mapping mapping;

    if (fp4_join(path, folder, name, NULL) != FP4_OK || fp4_map(&mapping, path, NULL) != FP4_OK)
        return NULL;
    json_t *object = json_loadb((const char *)mapping.bytes, mapping.size, 0, NULL);
    fp4_unmap(&mapping);
    if (json_is_object(object))
        return object;
    json_decref(object);
    return NULL;
}

fp4_status fp4_save_object(const json_t *object, const char *folder, const char *name,
                           fp4_access access, fp4_io_error *error)
{
    fp4_path path;
    fp4_sink sink;

    FP4_TRY(fp4_join(path, folder, name, error));
    FP4_TRY(fp4_create_file(&sink, path, access, error));

    /* The keys are sorted so that a run in parts gives the bytes of a single one. */
    const bool failed = json_dumpf(object, sink.stream, JSON_INDENT(1) | JSON_SORT_KEYS) != 0;
    fputc('\n', sink.stream);
    return fp4_sink_close(&sink, failed && !ferror(sink.stream) ? FP4_ERROR_OUT_OF_MEMORY : FP4_OK,
                          error);
}

typedef struct auditor {
    fp4_audit *audit;
    const json_t *manifest;
    uint64_t checksum_limit;
    size_t root_length; /* of the audited folder's path, with its slash */
    fp4_io_error *error;
} auditor;

static const json_t *find_entry(const auditor *a, const char *path)
{
    fp4_escaped_path key;

    return json_object_get(a->manifest, fp4_printable(key, sizeof key, path + a->root_length));
}

static fp4_status compare(bool *is_same, const auditor *a, const json_t *entry, const char *path,
                          const struct stat *info)
{
    const char *digits = json_string_value(json_object_get(entry, "checksum"));
    fp4_checksum checksum;

    if (!digits) {
        *is_same = entry && S_ISDIR(info->st_mode);
        return FP4_OK;
    }
    *is_same = S_ISREG(info->st_mode) &&
               info->st_size == json_integer_value(json_object_get(entry, "bytes"));
    if (!*is_same || (uint64_t)info->st_size > a->checksum_limit)
        return FP4_OK;
    FP4_TRY(fp4_checksum_file(&checksum, path, a->error));
    *is_same = strcmp(checksum.digits, digits) == 0;
    return FP4_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the folders, which a path's length limits */
static fp4_status audit_entry(void *context, const char *path)
{
    auditor *a = context;
    const json_t *entry = find_entry(a, path);
    struct stat info;
    bool is_same;

    if (a->audit->stranger[0] ||
        (a->manifest && strcmp(path + a->root_length, FP4_MANIFEST_NAME) == 0))
        return FP4_OK;
    if (lstat(path, &info) != 0)
        return FP4_FAIL_TO(a->error, "read", path);
    FP4_TRY(compare(&is_same, a, entry, path, &info));
    if (!is_same) {
        a->audit->is_changed = entry != NULL;
        return fp4_make_path(a->audit->stranger, a->error, "%s", path + a->root_length);
    }
    a->audit->matches++;
    return S_ISDIR(info.st_mode) ? fp4_list_folder(path, audit_entry, a, a->error) : FP4_OK;
}

fp4_status fp4_audit_folder(fp4_audit *audit, const char *folder, const json_t *manifest,
                            uint64_t checksum_limit, fp4_io_error *error)
{
    auditor a = {audit, manifest, checksum_limit, strlen(folder) + 1, error};

    *audit = (fp4_audit){0};
    return fp4_list_folder(folder, audit_entry, &a, error);
}
