/*
 * The KV cache of one attention layer, for one sequence or for many.
 *
 * Tokens are stored in tiles of FP4_KV_TILE_TOKENS. A tile is quantized when it fills, and each
 * sequence keeps its latest few tiles in bf16 as well. Calls that take a const cache may run at
 * once; any other needs the cache to itself. A call that fails leaves the cache unchanged.
 */
#ifndef FP4_KV_CACHE_H
#define FP4_KV_CACHE_H

#include <fp4/execution.h>
#include <fp4/quantize.h>
#include <fp4/status.h>
#include <fp4/version.h>

#include <stddef.h>
#include <stdint.h>

FP4_BEGIN_DECLS

#define FP4_KV_TILE_TOKENS   32
#define FP4_KV_MAX_HEAD_SIZE 256

/* How keys or values are stored. Except for the default, the value is the number of bits. */
typedef enum fp4_kv_type {
    FP4_KV_DEFAULT = 0, /* 5 bits for keys, and 4 for values */
    FP4_KV_4_BITS = 4,
    FP4_KV_5_BITS = 5,
    FP4_KV_8_BITS = 8,
    FP4_KV_BF16 = 16
} fp4_kv_type;

typedef struct fp4_kv_config {
    size_t kv_heads;
    size_t head_size;  /* of keys and queries; it is stored padded to a multiple of 32 */
    size_t value_size; /* of values and outputs; 0 means head_size */
    fp4_kv_type key_type;
    fp4_kv_type value_type;

    size_t sequences; /* the most that are alive at once; 0 means 1 */
    size_t capacity;  /* in tokens: of each sequence, or with pages, of all the pages together */
    /* 0; or for a paged cache, whose sequences have block tables, a whole number of tiles. */
    size_t page_tokens;

    /*
     * These two are rounded up to whole tiles, and 0 means one. A query sees its own tile, and
     * exact_tokens before that, in bf16. Another rewind_tokens stay in bf16, so that queries and
     * truncation can go that far back from the end and give the same bits.
     */
    size_t exact_tokens;
    size_t rewind_tokens;

    /* NULL to allocate; or your own, of fp4_kv_size(), which must stay where it is. */
    void *memory;
    size_t memory_bytes;
    fp4_reserved reserved;
} fp4_kv_config;

typedef struct fp4_kv_cache fp4_kv_cache;

/* Computes the memory that a cache needs. */
FP4_API fp4_status fp4_kv_size(size_t *bytes, const fp4_kv_config *config);

/* Makes an empty cache, and touches little of its memory. On failure *cache is NULL. */
FP4_API fp4_status fp4_kv_create(fp4_kv_cache **cache, const fp4_kv_config *config);

/* Releases a cache. `cache` may be NULL. For a cache in your own memory, it does nothing. */
FP4_API void fp4_kv_free(fp4_kv_cache *cache);

/* Returns how many tokens the sequence with this index holds; 0 if the cache has no such index. */
FP4_API size_t fp4_kv_length(const fp4_kv_cache *cache, size_t index);

/* In a block table: a page that has been given up, as those behind a sliding window can be. */
#define FP4_NO_PAGE (-1)

/* A sequence's part in a call. One array of these serves the caches of all layers. */
typedef struct fp4_kv_sequence {
    size_t index;    /* below the cache's `sequences`; a sequence keeps it while it lives */
    size_t position; /* of the first of its tokens in this call */
    size_t count;    /* of its tokens in this call */

    /*
     * For a paged cache only: the token at position p is in page block_table[p / page_tokens].
     * Sequences may share the full pages of a common prefix, but no page that one of them writes.
     */
    const int32_t *block_table;
    size_t block_count;

    /*
     * For attention only: NULL, or a row for each query, with a value for each token that the
     * sequence holds after any append. It is added to the scores of every head, and -Inf hides a
     * token. A token that is hidden by its position stays hidden.
     */
    const void *mask;
    size_t mask_stride; /* bytes from one row to the next; 0 means dense */
} fp4_kv_sequence;

/*
 * How an array of [tokens][heads][channels] lies in memory. The tokens of a call's sequences follow
 * one another. Inputs must be finite and below 2^40 in magnitude. A head that is all below 2^-60
 * loses precision when it is quantized.
 */
typedef struct fp4_head_layout {
    fp4_dtype dtype;
    size_t token_stride; /* in bytes; 0 means that a token follows the heads of the one before */
    size_t head_stride;  /* in bytes; 0 means dense */
} fp4_head_layout;

typedef struct fp4_kv_options {
    fp4_head_layout keys;
    fp4_head_layout values;
    fp4_backend backend;
    fp4_parallel_for parallel_for;
    fp4_reserved reserved;
} fp4_kv_options;

/*
 * Appends tokens to each of `count` sequences, whose `position` must be its length. Keys come with
 * their position embedding applied. What is stored does not depend on how tokens are batched.
 */
FP4_API fp4_status fp4_kv_append(fp4_kv_cache *cache, const fp4_kv_sequence *sequences,
                                 size_t count, const void *keys, const void *values,
                                 const fp4_kv_options *options);

/*
 * Truncates a sequence to its first `length` tokens; 0 frees the index for a new sequence. Within
 * rewind_tokens of the longest that the sequence has been, it is as if the rest had never been
 * appended. Further back, the latest tokens that are left keep the error of their quantization.
 *
 * This call and the next two use only a sequence's index and block table.
 */
FP4_API fp4_status fp4_kv_truncate(fp4_kv_cache *cache, const fp4_kv_sequence *sequence,
                                   size_t length);

/*
 * Makes `dst` a copy of `src`, truncated to `length`. Pages that both block tables name are shared,
 * not copied. The caches may be one, or differ in `sequences`, `capacity` and `page_tokens`.
 * Where the block table of `src` has FP4_NO_PAGE, that of `dst` must have it for the same tokens.
 */
FP4_API fp4_status fp4_kv_copy(fp4_kv_cache *dst_cache, const fp4_kv_sequence *dst,
                               const fp4_kv_cache *src_cache, const fp4_kv_sequence *src,
                               size_t length);

/*
 * Starts a sequence anew from pages that already hold its first `length` tokens, a whole number of
 * pages. This is prefix caching, where the sequence that wrote them may have ended. Its latest
 * tokens keep the error of their quantization.
 */
FP4_API fp4_status fp4_kv_adopt(fp4_kv_cache *cache, const fp4_kv_sequence *sequence,
                                size_t length);

/*
 * Writes a sequence's tokens from `position` on, as its last query sees them, into dense arrays of
 * [count][kv_heads][channels]. Either array may be NULL.
 */
FP4_API fp4_status fp4_kv_read(float *keys, float *values, const fp4_kv_cache *cache,
                               const fp4_kv_sequence *sequence);

FP4_END_DECLS

#endif
