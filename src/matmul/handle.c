#include "matmul/handle.h"

#include <string.h>

#ifdef __has_include
#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#define HAS_VALGRIND
#endif
#endif

#ifdef __has_feature
#if __has_feature(memory_sanitizer)
#include <sanitizer/msan_interface.h>
#define HAS_MSAN
#endif
#endif

/*
 * A handle is its seal's address, with 8 bits of the generation at the bottom. If it is a 64-bit
 * address whose top 16 bits are zero, 16 more go there, and HAS_HIGH_BITS says so.
 */
#define LOW_BITS      8
#define HAS_HIGH_BITS ((uint64_t)1 << LOW_BITS)
#define ADDRESS_BITS  48

_Static_assert(2 * HAS_HIGH_BITS == FP4_GUARD_STRIDE, "the alignment frees those bits");

/* A count starts from a hash of about this many words of the activations. */
#define SEED_WORDS ((size_t)256)

static uint64_t mix(uint64_t hash, uint64_t word)
{
    return ((hash << 29 | hash >> 35) ^ word) * 0x9E3779B97F4A7C15U;
}

/* Hashes the word at every `stride` bytes. Both sizes are multiples of a word. */
static uint64_t hash_words(const uint8_t *memory, size_t bytes, size_t stride)
{
    uint64_t hash = bytes;

    for (size_t at = 0; at < bytes; at += stride) {
        uint64_t word;

        memcpy(&word, memory + at, sizeof word);
        hash = mix(hash, word);
    }
    return hash;
}

static uint64_t checksum_of(const fp4_seal *seal)
{
    return hash_words((const uint8_t *)seal, seal->bytes, FP4_GUARD_STRIDE);
}

void fp4_claim_workspace(fp4_seal *seal, size_t bytes)
{
    for (size_t at = FP4_GUARD_STRIDE; at < bytes; at += FP4_GUARD_STRIDE)
        memset((uint8_t *)seal + at, 0, sizeof(uint64_t));
    seal->self = seal;
    seal->handle = NULL;
    seal->bytes = bytes;
}

/*
 * Reads a word that a new workspace leaves uninitialised. Any value will do, which memory checkers
 * must be told, and volatile makes the compiler settle on one.
 */
static uint64_t read_leftover(const uint64_t *word)
{
#ifdef HAS_VALGRIND
    (void)VALGRIND_MAKE_MEM_DEFINED(word, sizeof *word);
#endif
#ifdef HAS_MSAN
    __msan_unpoison(word, sizeof *word);
#endif
    return *(const volatile uint64_t *)word;
}

static uint64_t next_generation(fp4_seal *seal, const uint8_t *data)
{
    const uint64_t last = read_leftover(&seal->generation);

    if (read_leftover(&seal->generation_check) == mix((uintptr_t)seal, last))
        return last + 1;

    /*
     * The workspace is new, or its count was overwritten. A fixed start would repeat the handles of
     * before, so this one depends on the activations.
     */
    const size_t bytes = seal->bytes - (size_t)(data - (const uint8_t *)seal);
    const size_t stride = (bytes / sizeof(uint64_t) / SEED_WORDS | 1) * sizeof(uint64_t);
    return mix(hash_words(data, bytes, stride), seal->checksum) >> 32;
}

const fp4_activations *fp4_issue_handle(fp4_seal *seal, const uint8_t *data)
{
    uint64_t bits = (uintptr_t)seal;

    seal->checksum = checksum_of(seal);
    seal->generation = next_generation(seal, data);
    seal->generation_check = mix((uintptr_t)seal, seal->generation);

    if (sizeof(uintptr_t) == sizeof bits && bits >> ADDRESS_BITS == 0)
        bits |= HAS_HIGH_BITS | seal->generation >> LOW_BITS << ADDRESS_BITS;
    bits |= seal->generation % HAS_HIGH_BITS;
    seal->handle = (const fp4_activations *)(uintptr_t)bits;
    return seal->handle;
}

const fp4_seal *fp4_open_handle(const fp4_activations *handle)
{
    uint64_t bits = (uintptr_t)handle;

    if (bits & HAS_HIGH_BITS)
        bits %= (uint64_t)1 << ADDRESS_BITS;

    const fp4_seal *seal = (const fp4_seal *)(uintptr_t)(bits - bits % FP4_GUARD_STRIDE);
    const bool is_valid =
        seal->self == seal && seal->handle == handle && seal->checksum == checksum_of(seal);
    return is_valid ? seal : NULL;
}
