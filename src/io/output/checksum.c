#include "io/output/checksum.h"

#include "base/bytes.h"
#include "base/size.h"

#include <inttypes.h>
#include <stdlib.h>

#define STAMP_REACH ((size_t)256) /* a stamp lies within this many bytes of a file's start */
#define CHUNK_BYTES ((size_t)1 << 17)

/* The lanes are independent, so that their multiplications overlap. */
#define LANES        ((size_t)4)
#define STRIPE_BYTES (LANES * sizeof(uint64_t))

/* This is a bijection of either argument, so a change to one word always changes the result. */
static uint64_t absorb(uint64_t state, uint64_t word)
{
    const uint64_t product = (state ^ word) * 0x9E3779B97F4A7C15U;

    return product << 29 | product >> 35;
}

static void absorb_stripes(uint64_t lanes[restrict LANES], const uint8_t *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += STRIPE_BYTES)
        for (size_t lane = 0; lane < LANES; lane++)
            lanes[lane] = absorb(lanes[lane], fp4_load_le64(bytes + at + lane * sizeof *lanes));
}

/* The offset of the stamp's digits, or 0. */
static size_t find_stamp(const uint8_t *bytes, size_t size)
{
    const size_t reach = fp4_min_size(size, STAMP_REACH);
    const uint8_t *prefix = memmem(bytes, reach, FP4_STAMP_PREFIX, strlen(FP4_STAMP_PREFIX));
    const size_t offset = prefix ? (size_t)(prefix - bytes) + strlen(FP4_STAMP_PREFIX) : 0;

    return offset + FP4_CHECKSUM_DIGITS <= reach ? offset : 0;
}

static void take_stamp(fp4_checksum *checksum, uint8_t *bytes, size_t size)
{
    checksum->stamp_offset = find_stamp(bytes, size);
    if (checksum->stamp_offset == 0)
        return;
    memcpy(checksum->stamp, bytes + checksum->stamp_offset, FP4_CHECKSUM_DIGITS);
    memset(bytes + checksum->stamp_offset, '0', FP4_CHECKSUM_DIGITS);
}

static void read_all(fp4_checksum *checksum, FILE *stream, uint8_t *chunk)
{
    uint64_t lanes[LANES] = {1, 2, 3, 4};

    for (size_t size = CHUNK_BYTES; size == CHUNK_BYTES; checksum->bytes += size) {
        size = fread(chunk, 1, CHUNK_BYTES, stream);
        if (checksum->bytes == 0)
            take_stamp(checksum, chunk, size);
        memset(chunk + size, 0, (0 - size) % STRIPE_BYTES);
        absorb_stripes(lanes, chunk, size);
    }

    uint64_t sum = checksum->bytes;
    for (size_t lane = 0; lane < LANES; lane++)
        sum = absorb(sum, lanes[lane]);
    snprintf(checksum->digits, sizeof checksum->digits, "%016" PRIx64, sum);
}

fp4_status fp4_checksum_file(fp4_checksum *checksum, const char *path, fp4_io_error *error)
{
    FILE *stream = fopen(path, "rbe");

    *checksum = (fp4_checksum){0};
    if (!stream)
        return FP4_FAIL_TO(error, "open", path);

    uint8_t *chunk = malloc(CHUNK_BYTES);
    fp4_status status = chunk ? FP4_OK : FP4_ERROR_OUT_OF_MEMORY;
    if (chunk)
        read_all(checksum, stream, chunk);
    if (ferror(stream))
        status = FP4_FAIL_TO(error, "read", path);
    free(chunk);
    fclose(stream);
    return status;
}

bool fp4_has_stamp(const char *path)
{
    FILE *stream = fopen(path, "rbe");
    uint8_t start[STAMP_REACH];

    if (!stream)
        return false;
    const size_t size = fread(start, 1, sizeof start, stream);
    fclose(stream);
    return find_stamp(start, size) != 0;
}
