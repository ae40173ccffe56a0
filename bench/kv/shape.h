/* One row of the attention benchmark, and ggml's side of it. */
#ifndef BENCH_KV_SHAPE_H
#define BENCH_KV_SHAPE_H

#include "support.h"

typedef struct shape {
    const char *name;
    size_t length;  /* of the sequence, with the new tokens */
    size_t queries; /* new tokens in one call */
    size_t heads;
    size_t kv_heads;
    size_t head_size;
    fp4_kv_type type;
} shape;

/* Enough layers of f16 keys and values that each call reads its own from memory. */
typedef struct ggml_attention ggml_attention;

/* llama.cpp keeps a token's heads together. A head's tokens together can be faster. */
ggml_attention *ggml_attention_new(const shape *s, bool is_by_heads, int threads);
void ggml_attention_free(ggml_attention *peer);

/* Runs flash attention on the next layer. It is spared the work of appending. */
void ggml_attention_run(ggml_attention *peer);

#endif
