/*
 * A Llama decoder on libfp4, for a folder that `fp4 quantize` wrote, in any mix of formats.
 *
 *     llama_decoder [--exact] [--logits FILE] FOLDER NEW_TOKENS TOKEN...
 *
 * It has no tokenizer: it takes the prompt as token numbers, and prints those that follow most
 * likely. --exact uses float activations and a bf16 KV cache, in place of int8 and the default one.
 * FILE gets the float32 logits from which each new token was chosen.
 */
#include <fp4/fp4.h>
#include <fp4/io.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MAX_BATCH ((size_t)256) /* longer prompts go through in parts */
#define TWO_PI    6.283185307179586

static fp4_io_error io_error;

_Noreturn static void fail(const char *subject, const char *cause)
{
    fprintf(stderr, "llama_decoder: %s%s%s\n", subject, *subject ? ": " : "", cause);
    exit(EXIT_FAILURE);
}

static void check(fp4_status status)
{
    if (status != FP4_OK)
        fail("", fp4_status_message(status));
}

static void check_io(fp4_status status)
{
    if (status != FP4_OK)
        fail("", io_error.message);
}

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (!memory)
        check(FP4_ERROR_OUT_OF_MEMORY);
    return memory;
}

static void parallel_for(void *pool, fp4_task *task, void *job, size_t count)
{
    (void)pool;
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic)
#endif
    for (size_t index = 0; index < count; index++)
        task(job, index);
}

typedef struct linear {
    fp4_weights *weights;
    float *bias; /* or NULL */
} linear;

typedef struct layer {
    float *attention_norm;
    float *mlp_norm;
    linear query, key, value, output, gate, up, down;
    fp4_kv_cache *cache;
} layer;

typedef struct llama {
    size_t layer_count, width, inner, heads, kv_heads, head_size, vocabulary;
    float epsilon;
    float frequencies[FP4_KV_MAX_HEAD_SIZE / 2];
    layer *layers;
    float *norm;
    linear embeddings;
    linear head; /* without weights, if it is tied to the embeddings */

    /* For a batch of tokens. */
    float *residual, *normed, *queries, *keys, *values, *attended, *hidden, *rotations, *logits;
    fp4_matmul_options matmul;
    fp4_attention_options attention;
} llama;

/* Loading. */

static double number_or(const fp4_model *model, const char *key, double otherwise)
{
    double number;

    return fp4_model_config_number(&number, model, key, NULL) == FP4_OK ? number : otherwise;
}

/* With 0 for `otherwise`, the config must have it. */
static size_t size_or(const fp4_model *model, const char *key, size_t otherwise)
{
    const double number = number_or(model, key, (double)otherwise);

    if (!(number >= 1 && number <= 1 << 24))
        fail(key, "the config has no such size");
    return (size_t)number;
}

/* A text that the config lacks counts as a match. */
static bool says(const fp4_model *model, const char *key, const char *expected)
{
    char text[64];
    const fp4_status status = fp4_model_config_text(text, sizeof text, model, key, NULL);

    return status == FP4_OK ? strcmp(text, expected) == 0 : status == FP4_ERROR_BAD_REQUEST;
}

/* transformers 5 keeps these in rope_parameters; before that, they were in rope_scaling. */
static double rope_number(const fp4_model *model, const char *name, double otherwise)
{
    char keys[2][64];

    snprintf(keys[0], sizeof keys[0], "rope_parameters.%s", name);
    snprintf(keys[1], sizeof keys[1], "rope_scaling.%s", name);
    return number_or(model, keys[0], number_or(model, keys[1], otherwise));
}

static bool has_rope_type(const fp4_model *model, const char *type)
{
    return says(model, "rope_parameters.rope_type", type) &&
           says(model, "rope_scaling.rope_type", type) && says(model, "rope_scaling.type", type);
}

/* Llama 3 slows the low frequencies by a factor, and blends those in the middle. */
static void load_frequencies(llama *m, const fp4_model *model)
{
    const double theta = rope_number(model, "rope_theta", number_or(model, "rope_theta", 10000));
    const double factor = has_rope_type(model, "default") ? 1 : rope_number(model, "factor", 1);
    const double low = rope_number(model, "low_freq_factor", 1);
    const double high = rope_number(model, "high_freq_factor", 4);
    const double context = rope_number(model, "original_max_position_embeddings", 8192);

    if (!has_rope_type(model, "default") && !has_rope_type(model, "llama3"))
        fail("rope_type", "this example knows only default and llama3");
    for (size_t i = 0; i < m->head_size / 2; i++) {
        const double frequency = pow(theta, -2 * (double)i / (double)m->head_size);
        const double kept = fmin(fmax((context * frequency / TWO_PI - low) / (high - low), 0), 1);

        m->frequencies[i] = (float)(frequency * (kept + (1 - kept) / factor));
    }
}

/* NULL if it is absent and need not be there. */
static const fp4_entry *find(const fp4_model *model, const char *prefix, const char *module,
                             bool is_bias, size_t rows, size_t cols)
{
    char name[128];

    snprintf(name, sizeof name, "%s%s.%s", prefix, module, is_bias ? "bias" : "weight");

    const fp4_entry *entry = fp4_model_find(model, name);
    if (entry ? entry->rows != rows || entry->cols != cols : !is_bias)
        fail(name, entry ? "its shape does not fit the config" : "the model has no such tensor");
    return entry;
}

static float *load_vector(const fp4_entry *entry)
{
    float *values = entry ? allocate(entry->cols, sizeof *values) : NULL;

    if (entry)
        check_io(fp4_entry_read(values, entry, 0, &io_error));
    return values;
}

static linear load_linear(const fp4_model *model, const char *prefix, const char *module,
                          size_t outputs, size_t inputs)
{
    linear loaded = {.bias = load_vector(find(model, prefix, module, true, 1, outputs))};

    check_io(fp4_entry_pack(&loaded.weights, find(model, prefix, module, false, outputs, inputs), 0,
                            NULL, &io_error));
    return loaded;
}

static layer load_layer(const llama *m, const fp4_model *model, size_t index)
{
    const size_t queries = m->heads * m->head_size;
    const size_t keys = m->kv_heads * m->head_size;
    char at[64];

    snprintf(at, sizeof at, "model.layers.%zu.", index);
    return (layer){
        .attention_norm = load_vector(find(model, at, "input_layernorm", false, 1, m->width)),
        .mlp_norm = load_vector(find(model, at, "post_attention_layernorm", false, 1, m->width)),
        .query = load_linear(model, at, "self_attn.q_proj", queries, m->width),
        .key = load_linear(model, at, "self_attn.k_proj", keys, m->width),
        .value = load_linear(model, at, "self_attn.v_proj", keys, m->width),
        .output = load_linear(model, at, "self_attn.o_proj", m->width, queries),
        .gate = load_linear(model, at, "mlp.gate_proj", m->inner, m->width),
        .up = load_linear(model, at, "mlp.up_proj", m->inner, m->width),
        .down = load_linear(model, at, "mlp.down_proj", m->width, m->inner),
    };
}

static void load(llama *m, const char *folder)
{
    fp4_model *model;

    check_io(fp4_model_open(&model, folder, &io_error));
    if (!fp4_model_config_json(model) || !says(model, "model_type", "llama") ||
        !says(model, "hidden_act", "silu"))
        fail(folder, "this example needs a config.json of model_type llama, with SiLU");
    m->layer_count = size_or(model, "num_hidden_layers", 0);
    m->width = size_or(model, "hidden_size", 0);
    m->inner = size_or(model, "intermediate_size", 0);
    m->heads = size_or(model, "num_attention_heads", 0);
    m->kv_heads = size_or(model, "num_key_value_heads", m->heads);
    m->head_size = size_or(model, "head_dim", m->width / m->heads);
    m->vocabulary = size_or(model, "vocab_size", 0);
    m->epsilon = (float)number_or(model, "rms_norm_eps", 1e-6);
    if (m->head_size > FP4_KV_MAX_HEAD_SIZE)
        check(FP4_ERROR_BAD_KV_CONFIG);
    load_frequencies(m, model);

    m->layers = allocate(m->layer_count, sizeof *m->layers);
    for (size_t i = 0; i < m->layer_count; i++)
        m->layers[i] = load_layer(m, model, i);
    m->norm = load_vector(find(model, "model.", "norm", false, 1, m->width));
    m->embeddings = load_linear(model, "model.", "embed_tokens", m->vocabulary, m->width);
    if (number_or(model, "tie_word_embeddings", 0) == 0)
        m->head = load_linear(model, "", "lm_head", m->vocabulary, m->width);
    fp4_model_close(model);
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* Makes the caches and every buffer, so that running allocates nothing. */
static void prepare(llama *m, size_t capacity, bool is_exact)
{
    const fp4_kv_type type = is_exact ? FP4_KV_BF16 : FP4_KV_DEFAULT;
    const fp4_kv_config config = {.kv_heads = m->kv_heads,
                                  .head_size = m->head_size,
                                  .key_type = type,
                                  .value_type = type,
                                  .capacity = capacity};
    const size_t widest = larger(larger(m->width, m->inner), m->heads * m->head_size);
    float **buffers[] = {&m->residual, &m->normed,   &m->queries, &m->keys,
                         &m->values,   &m->attended, &m->hidden,  &m->rotations};

    for (size_t i = 0; i < m->layer_count; i++)
        check(fp4_kv_create(&m->layers[i].cache, &config));
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
        *buffers[i] = allocate(MAX_BATCH * widest, sizeof(float));
    m->logits = allocate(m->vocabulary, sizeof(float));

    m->matmul.activations = is_exact ? FP4_ACT_FLOAT : FP4_ACT_INT8;
    m->matmul.parallel_for.run = m->attention.parallel_for.run = parallel_for;
    check(fp4_workspace_size(&m->matmul.workspace_bytes, MAX_BATCH, widest, &m->matmul));
    check(fp4_attention_workspace_size(&m->attention.workspace_bytes, MAX_BATCH, m->heads,
                                       m->layers[0].cache));
    m->matmul.workspace = allocate(m->matmul.workspace_bytes, 1);
    m->attention.workspace = allocate(m->attention.workspace_bytes, 1);
}

/* Running. */

static void rms_norm(float *y, const float *x, const float *gains, size_t tokens, const llama *m)
{
    for (size_t token = 0; token < tokens; token++, x += m->width, y += m->width) {
        float squares = 0;

        for (size_t i = 0; i < m->width; i++)
            squares += x[i] * x[i];

        const float scale = 1 / sqrtf(squares / (float)m->width + m->epsilon);
        for (size_t i = 0; i < m->width; i++)
            y[i] = x[i] * scale * gains[i];
    }
}

/* For each token, the cosines of its angles and then their sines. Every layer uses them. */
static void find_rotations(llama *m, fp4_kv_sequence batch)
{
    const size_t half = m->head_size / 2;

    for (size_t token = 0; token < batch.count; token++) {
        for (size_t i = 0; i < half; i++) {
            const float angle = (float)(batch.position + token) * m->frequencies[i];

            m->rotations[token * m->head_size + i] = cosf(angle);
            m->rotations[token * m->head_size + half + i] = sinf(angle);
        }
    }
}

static void apply_rope(float *x, size_t tokens, size_t heads, const llama *m)
{
    const size_t half = m->head_size / 2;

    for (size_t row = 0; row < tokens * heads; row++, x += m->head_size) {
        const float *cosines = m->rotations + row / heads * m->head_size;
        const float *sines = cosines + half;

        for (size_t i = 0; i < half; i++) {
            const float first = x[i];

            x[i] = first * cosines[i] - x[half + i] * sines[i];
            x[half + i] = first * sines[i] + x[half + i] * cosines[i];
        }
    }
}

static void project(float *y, const float *x, size_t tokens, linear by, fp4_matmul_options options)
{
    options.bias = by.bias;
    check(fp4_matmul(y, x, tokens, by.weights, &options));
}

static void run_layer(llama *m, const layer *l, fp4_kv_sequence batch)
{
    fp4_matmul_options adding = m->matmul;
    fp4_matmul_options gated = m->matmul;

    adding.accumulate = true;
    gated.glu.function = FP4_GLU_SWIGLU;
    gated.up = (fp4_up_projection){.weights = &l->up.weights, .bias = l->up.bias};

    rms_norm(m->normed, m->residual, l->attention_norm, batch.count, m);
    project(m->queries, m->normed, batch.count, l->query, m->matmul);
    project(m->keys, m->normed, batch.count, l->key, m->matmul);
    project(m->values, m->normed, batch.count, l->value, m->matmul);
    apply_rope(m->queries, batch.count, m->heads, m);
    apply_rope(m->keys, batch.count, m->kv_heads, m);
    check(fp4_append_and_attend(m->attended, m->queries, m->keys, m->values, m->heads, l->cache,
                                &batch, 1, &m->attention));
    project(m->residual, m->attended, batch.count, l->output, adding);

    rms_norm(m->normed, m->residual, l->mlp_norm, batch.count, m);
    project(m->hidden, m->normed, batch.count, l->gate, gated);
    project(m->residual, m->hidden, batch.count, l->down, adding);
}

/* Takes one token or more, and leaves the logits for the next. */
static void run(llama *m, const int32_t *tokens, size_t count)
{
    fp4_kv_sequence batch = {0};

    for (size_t done = 0; done < count; done += batch.count) {
        batch.position = fp4_kv_length(m->layers[0].cache, 0);
        batch.count = count - done < MAX_BATCH ? count - done : MAX_BATCH;
        check(fp4_weights_lookup(m->residual, FP4_F32, m->embeddings.weights, tokens + done,
                                 batch.count, NULL));
        find_rotations(m, batch);
        for (size_t i = 0; i < m->layer_count; i++)
            run_layer(m, &m->layers[i], batch);
    }
    rms_norm(m->normed, m->residual + (batch.count - 1) * m->width, m->norm, 1, m);
    project(m->logits, m->normed, 1, m->head.weights ? m->head : m->embeddings, m->matmul);
}

static int32_t likeliest_token(const llama *m)
{
    size_t best = 0;

    for (size_t i = 1; i < m->vocabulary; i++)
        if (m->logits[i] > m->logits[best])
            best = i;
    return (int32_t)best;
}

/* The command line. */

static size_t parse_below(const char *text, size_t limit)
{
    char *end;
    const unsigned long number = strtoul(text, &end, 10);

    if (end == text || *end != '\0' || number >= limit)
        fail(text, "expected a number; a token's must be within the vocabulary");
    return number;
}

static double seconds(void)
{
    struct timespec now;

    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    static llama model; /* It lives until the program ends. */
    bool is_exact = false;
    const char *logits_path = NULL;

    for (argc--, argv++; argc > 1 && argv[0][0] == '-'; argc--, argv++) {
        if (strcmp(argv[0], "--exact") == 0) {
            is_exact = true;
        } else if (strcmp(argv[0], "--logits") == 0) {
            logits_path = *++argv;
            argc--;
        } else {
            fail(argv[0], "no such option");
        }
    }
    if (argc < 3)
        fail("usage", "[--exact] [--logits FILE] FOLDER NEW_TOKENS TOKEN...");

    const size_t new_tokens = parse_below(argv[1], INT32_MAX);
    const size_t length = (size_t)argc - 2;
    int32_t *prompt = allocate(length, sizeof *prompt);

    load(&model, argv[0]);
    prepare(&model, length + new_tokens, is_exact);
    for (size_t i = 0; i < length; i++)
        prompt[i] = (int32_t)parse_below(argv[2 + i], model.vocabulary);

    FILE *logits = logits_path ? fopen(logits_path, "wb") : NULL;
    if (logits_path && !logits)
        fail(logits_path, "cannot write it");

    const double start = seconds();
    run(&model, prompt, length);
    free(prompt);

    const double prefilled = seconds();
    for (size_t i = 0; i < new_tokens; i++) {
        const int32_t token = likeliest_token(&model);

        printf("%d\n", (int)token);
        if (logits)
            fwrite(model.logits, sizeof(float), model.vocabulary, logits);
        run(&model, &token, 1);
    }
    if (logits && (ferror(logits) || fclose(logits) != 0))
        fail(logits_path, "cannot write it");
    fprintf(stderr, "tokens a second: prefill %.0f, decode %.1f\n",
            (double)length / (prefilled - start), (double)new_tokens / (seconds() - prefilled));
    return EXIT_SUCCESS;
}
