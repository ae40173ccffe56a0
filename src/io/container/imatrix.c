/*
 * Reads the importance matrices that llama.cpp wrote before it used GGUF for them. After a count,
 * each has a name, a number of calls and its floats. They get the names that they have in GGUF.
 */
#include "io/container/file.h"

#include "base/bytes.h"
#include "io/util/names.h"

#define WORD sizeof(uint32_t)

static fp4_status not_an_imatrix(const fp4_file *file, fp4_io_error *error)
{
    return FP4_FAIL(error, FP4_ERROR_BAD_FILE,
                    "%s is neither an importance matrix nor a calibration file", file->path);
}

static fp4_status need(const fp4_file *file, uint64_t end, fp4_io_error *error)
{
    return end <= file->mapping.size ? FP4_OK : fp4_truncated(file, end, error);
}

static fp4_status read_entry(size_t *at, fp4_store *store, const fp4_file *file,
                             fp4_io_error *error)
{
    const uint8_t *bytes = file->mapping.bytes;
    fp4_name name;

    FP4_TRY(need(file, *at + WORD, error));
    const size_t length = fp4_load_le32(bytes + *at);
    if (length == 0 || length > sizeof name - sizeof FP4_IMPORTANCE_ENDING)
        return not_an_imatrix(file, error);

    const size_t start = *at + length + 3 * WORD;
    FP4_TRY(need(file, start, error));
    const size_t count = fp4_load_le32(bytes + start - WORD);
    FP4_TRY(need(file, start + (uint64_t)count * sizeof(float), error));

    memcpy(name, bytes + *at + WORD, length);
    memcpy(name + length, FP4_IMPORTANCE_ENDING, sizeof FP4_IMPORTANCE_ENDING);
    *at = start + count * sizeof(float);
    return fp4_store_add_array(
        store, (fp4_array){name, file, bytes + start, .shape = &count, FP4_TYPE_F32, .rank = 1},
        error);
}

fp4_status fp4_parse_imatrix(fp4_store *store, fp4_file *file, fp4_io_error *error)
{
    const uint32_t entries = file->mapping.size < WORD ? 0 : fp4_load_le32(file->mapping.bytes);
    size_t at = WORD;

    if (entries == 0 || entries > FP4_MAX_STORED_ARRAYS)
        return not_an_imatrix(file, error);
    for (uint32_t i = 0; i < entries; i++)
        FP4_TRY(read_entry(&at, store, file, error));
    return FP4_OK;
}
