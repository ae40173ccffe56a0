// logits MODEL: runs a GGUF on fixed tokens in llama.cpp. It prints "logits X..." for each step,
// and "reads TENSOR OPERATION" whenever a node of the graph takes one of the model's tensors.
#include <ggml-backend.h>
#include <ggml.h>
#include <llama.h>

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// Steps of one token alternate with longer ones, which take other kernels and other graphs.
enum {
    STEPS = 12,
    LONG_STEP = 4,
    VOCABULARY = 128, // the least of any test model
};

static void log_errors(enum ggml_log_level level, const char *text, void *unused)
{
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR)
        fputs(text, stderr);
}

static bool print_reads(struct ggml_tensor *node, bool ask, void *unused)
{
    (void)unused;
    for (int i = 0; ask && i < GGML_MAX_SRC; i++) {
        const struct ggml_tensor *operand = node->src[i];
        if (operand && operand->op == GGML_OP_NONE && operand->buffer &&
            ggml_backend_buffer_get_usage(operand->buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS)
            printf("reads %s %s\n", operand->name, ggml_op_name(node->op));
    }
    return !ask;
}

static bool process(struct llama_context *context, llama_pos first, llama_pos end)
{
    struct llama_batch_ext *batch = llama_batch_ext_init(context);
    bool ok = batch != NULL;
    for (llama_pos at = first; ok && at < end; at++) {
        const int32_t index = llama_batch_ext_add_token(batch, 0, (5 + 37 * at) % VOCABULARY);
        ok = index >= 0 && llama_batch_ext_set_pos(batch, index, &at) &&
             llama_batch_ext_set_output_logits(batch, index, at == end - 1);
    }
    ok = ok && llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0;
    llama_batch_ext_free(batch);
    return ok;
}

static bool print_logits(struct llama_context *context)
{
    llama_pos done = 0;
    for (int step = 0; step < STEPS; step++) {
        const llama_pos count = step % 2 ? 1 : LONG_STEP;
        if (!process(context, done, done + count))
            return false;
        done += count;
        const float *logits = llama_get_logits_ith(context, -1);
        if (!logits)
            return false;
        printf("logits");
        for (int i = 0; i < VOCABULARY; i++)
            printf(" %.9g", (double)logits[i]);
        printf("\n");
    }
    return true;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("Usage: logits MODEL\n", stderr);
        return EXIT_FAILURE;
    }
    llama_log_set(log_errors, NULL);
    llama_backend_init();

    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = 256;
    options.n_batch = options.n_ubatch = 32;
    options.n_threads = options.n_threads_batch = 1;
    options.cb_eval = print_reads;

    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    struct llama_context *context = model ? llama_init_from_model(model, options) : NULL;
    const bool ran = context && print_logits(context);
    llama_free(context);
    llama_model_free(model);
    llama_backend_free();
    return ran ? EXIT_SUCCESS : EXIT_FAILURE;
}
