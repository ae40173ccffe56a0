/* FLASH_ATTN_EXT in the backend, against ggml's own over the same cache. */
#include "scene.h"

#define HEADS      4
#define KV_HEADS   2
#define HEAD_SIZE  (COLS / HEADS)
#define CELLS      200 /* in the cache */
#define COLUMNS    160 /* of the mask */
#define PAST       110 /* tokens before the first query */
#define QUERIES    20
#define WINDOW     50
#define Q8_0_BLOCK 32

/* Keys, values, queries and probabilities are each rounded to 8 bits. */
#define INT8_NOISE 4e-4

typedef enum attention_kind {
    CAUSAL,
    UNMASKED,
    TWO_STREAMS, /* of which the second has a sliding window, and biases */
    GATHERED,    /* two sequences in one cache, each with a list of its cells */
    SINKS,
    SOFT_CAP,
    BF16_CACHE, /* with values narrower than the keys */
    /* These are left to ggml. */
    ALIBI,
    QUANTIZED_CACHE,
    WHOLE_CACHE, /* as in the graph with which llama.cpp decides on flash attention */
    HIDDEN_NAN,
    ATTENTION_KINDS
} attention_kind;

/* A view of the first cells, laid out as llama.cpp's cache is. */
static tensor *cached(scene *s, int64_t size)
{
    const enum ggml_type type = s->variant == BF16_CACHE        ? GGML_TYPE_BF16
                                : s->variant == QUANTIZED_CACHE ? GGML_TYPE_Q8_0
                                                                : GGML_TYPE_F16;
    const int64_t streams = s->variant == TWO_STREAMS ? 2 : 1;
    tensor *all = ggml_new_tensor_4d(s->parameters, type, size, KV_HEADS,
                                     s->variant == WHOLE_CACHE ? COLUMNS : CELLS, streams);

    return ggml_view_4d(s->nodes, all, size, s->variant == GATHERED ? CELLS : COLUMNS, KV_HEADS,
                        streams, all->nb[2], all->nb[1], all->nb[3], 0);
}

static tensor *attention(scene *s)
{
    struct ggml_context *c = s->nodes;
    const int64_t streams = s->variant == TWO_STREAMS || s->variant == GATHERED ? 2 : 1;
    const int64_t size = s->variant == QUANTIZED_CACHE ? Q8_0_BLOCK : HEAD_SIZE;
    tensor *q = ggml_mul_mat(c, weights(s, HEADS * size, 1), input(s, COLS, s->tokens, streams));
    tensor *k = cached(s, size);
    tensor *v = cached(s, s->variant == BF16_CACHE ? size / 3 : size);
    tensor *mask = ggml_new_tensor_4d(s->parameters, GGML_TYPE_F16, COLUMNS, s->tokens, 1, streams);

    q = ggml_permute(c, ggml_reshape_4d(c, q, size, HEADS, s->tokens, streams), 0, 2, 1, 3);
    if (s->variant == GATHERED) {
        tensor *cells = ggml_new_tensor_2d(s->parameters, GGML_TYPE_I32, COLUMNS, streams);
        return ggml_flash_attn_ext_rows(c, q, k, v, mask, cells, 0.1F, 0, 0);
    }

    tensor *y = ggml_flash_attn_ext(c, q, k, v, s->variant == UNMASKED ? NULL : mask, 0.1F,
                                    s->variant == ALIBI ? 8 : 0, s->variant == SOFT_CAP ? 2 : 0);
    if (s->variant == SINKS)
        ggml_flash_attn_ext_add_sinks(y, parameter(s, HEADS, 1));
    return y;
}

/* Every query has this column hidden, as that of a cell that has been freed. */
#define FREE_COLUMN 7

static void fill_mask(const tensor *mask)
{
    ggml_fp16_t *next = mask->data;

    for (int64_t row = 0; row < ggml_nrows(mask); row++) {
        const bool is_second = row >= mask->ne[1];
        /* The second stream's last query is not the one that sees furthest. */
        const int64_t position = is_second ? PAST - row : PAST + row;

        for (int64_t column = 0; column < COLUMNS; column++) {
            const bool is_hidden = column > position || column == FREE_COLUMN ||
                                   (is_second && column <= position - WINDOW);
            const float bias = is_second ? (float)(column % 3) : 0;

            *next++ = ggml_fp32_to_fp16(is_hidden ? -INFINITY : bias);
        }
    }
}

/* Runs of 40 cells, out of order; and then cells one by one, backwards. */
static void fill_cells(int32_t *cells)
{
    for (int32_t i = 0; i < COLUMNS; i++) {
        cells[i] = i == FREE_COLUMN ? -1 : (i / 40 * 80 + i % 40) % CELLS;
        cells[COLUMNS + i] = CELLS - 1 - i;
    }
}

static void fill_operands(scene *s)
{
    tensor *const *sources = s->y->src;

    if (sources[3])
        fill_mask(sources[3]);
    for (int head = 0; sources[4] && head < HEADS; head++)
        ggml_get_data_f32(sources[4])[head] = (float)(2 * head);
    if (sources[5])
        fill_cells(sources[5]->data);
    if (s->variant == HIDDEN_NAN)
        ((ggml_fp16_t *)sources[1]->data)[(size_t)FREE_COLUMN * KV_HEADS * HEAD_SIZE] =
            ggml_fp32_to_fp16(NAN);
}

static scene attention_scene(int kind, int64_t queries)
{
    return (scene){attention, GGML_TYPE_MXFP4, queries, kind, .adjust = fill_operands};
}

/* A failure in libfp4 would hand the node to ggml, so too little noise is a fault as well. */
TEST(prefill_agrees_with_ggml_to_8_bits)
{
    for (int kind = 0; kind < ALIBI; kind++)
        assert_true(assert_as_stock(attention_scene(kind, QUERIES), 2, INT8_NOISE) >
                    INT8_NOISE / 100);
}

/* ggml rounds the queries, which magnifies any difference in them. */
#define QUERY_NOISE 1e-7

TEST(the_rest_is_left_to_ggml)
{
    for (int kind = ALIBI; kind < ATTENTION_KINDS; kind++)
        assert_as_stock(attention_scene(kind, QUERIES), 1 + (kind == HIDDEN_NAN), QUERY_NOISE);
    assert_as_stock(attention_scene(CAUSAL, 3), 1, QUERY_NOISE);
}

TEST(a_model_of_other_types_keeps_its_attention)
{
    scene s = attention_scene(CAUSAL, QUERIES);

    s.type = GGML_TYPE_Q4_0;
    assert_as_stock(s, 0, 0);
}

TEST(so_does_any_model_at_the_precision_of_ggml)
{
    load_backend("ggml");
    assert_as_stock(attention_scene(CAUSAL, QUERIES), 1, QUERY_NOISE);
    load_backend("default");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prefill_agrees_with_ggml_to_8_bits),
        cmocka_unit_test(the_rest_is_left_to_ggml),
        cmocka_unit_test(a_model_of_other_types_keeps_its_attention),
        cmocka_unit_test(so_does_any_model_at_the_precision_of_ggml),
    };

    load_backend("default");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
