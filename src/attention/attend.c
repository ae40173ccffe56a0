/* The entry points of attention, and their checks. */
#include "attention/append.h"
#include "attention/plan.h"
#include "base/try.h"
#include "base/version.h"

#include <stdlib.h>

#define OPTION_LIMIT 0x1p16F

static fp4_status check_heads(size_t heads, const fp4_kv_cache *cache)
{
    if (!cache)
        return FP4_ERROR_NULL_POINTER;
    return heads > 0 && heads % cache->heads == 0 ? FP4_OK : FP4_ERROR_BAD_HEADS;
}

fp4_status fp4_attention_workspace_size(size_t *bytes, size_t tokens, size_t heads,
                                        const fp4_kv_cache *cache)
{
    fp4_workspace_needs needs;

    if (!bytes)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(check_heads(heads, cache));
    FP4_TRY(fp4_largest_needs(&needs, tokens, heads, cache));
    return fp4_workspace_bytes(bytes, needs, cache);
}

/* Floats are compared as bits, since the thread may be in any floating-point mode. */
static fp4_status check_score_options(const fp4_attention_call *call)
{
    const fp4_attention_options *options = call->options;
    const uint32_t limit = fp4_to_bits(OPTION_LIMIT);
    const uint32_t cap = fp4_to_bits(options->soft_cap);
    fp4_heads sinks = {(const uint8_t *)options->sinks,
                       {FP4_F32, 0, 0},
                       options->sinks != NULL,
                       1,
                       call->queries.heads};

    if (fp4_to_bits(options->scale) >= limit ||
        (cap != 0 && (cap < fp4_to_bits(1 / OPTION_LIMIT) || cap > limit)))
        return FP4_ERROR_BAD_SCORE_OPTIONS;
    FP4_TRY(fp4_resolve_heads(&sinks));
    return fp4_check_biases(&sinks, call->kernels.rows, options->parallel_for);
}

/* For a call that does not append. */
static fp4_status check_position(const fp4_attention_call *call, const fp4_kv_sequence *sequence)
{
    FP4_TRY(fp4_check_sequence(call->cache, sequence));

    const fp4_sequence_state *state = &call->cache->sequences[sequence->index];
    const bool is_cross_attention =
        call->options->is_bidirectional && sequence->position == state->length;

    if (sequence->position > state->length ||
        sequence->count > (is_cross_attention ? SIZE_MAX / 2 : state->length - sequence->position))
        return FP4_ERROR_KV_POSITION;
    if (sequence->count > 0 &&
        fp4_first_exact_tile(call->cache, sequence->position) < state->first_exact)
        return FP4_ERROR_KV_REWIND;
    return FP4_OK;
}

/* Checks the pages and the mask that a sequence's queries will read. */
static fp4_status check_visible(const fp4_attention_call *call, const fp4_kv_sequence *sequence)
{
    const fp4_range positions = {sequence->position, sequence->position + sequence->count};
    const fp4_visible_tokens visible =
        fp4_visible_tokens_of(call->options, positions, fp4_attended_length(call, sequence));
    const size_t end = fp4_min_size(fp4_tiles_of(visible.end),
                                    call->cache->sequences[sequence->index].length / FP4_TILE);
    fp4_heads mask = fp4_mask_of(call, sequence);

    FP4_TRY(fp4_check_sealed(call->cache, sequence,
                             (fp4_range){0, fp4_min_size(fp4_tiles_of(visible.gap.first), end)}));
    FP4_TRY(fp4_check_sealed(call->cache, sequence, (fp4_range){visible.gap.end / FP4_TILE, end}));
    if (!sequence->mask)
        return FP4_OK;
    FP4_TRY(fp4_resolve_heads(&mask));
    return fp4_check_biases(&mask, call->kernels.rows, call->options->parallel_for);
}

/* Completes a call that has its cache, options, sequences and output. */
static fp4_status prepare_call(fp4_attention_call *call, const void *queries, size_t heads)
{
    const fp4_kv_cache *cache = call->cache;
    const fp4_attention_options *options = call->options;
    size_t tokens = 0;

    FP4_TRY(fp4_check_reserved(&call->options->reserved));
    FP4_TRY(check_heads(heads, cache));
    if (call->count > 0 && !call->sequences)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_select_kv_kernels(&call->kernels, options->backend));
    for (size_t i = 0; i < call->count; i++) {
        const fp4_kv_sequence *sequence = &call->sequences[i];

        if (!call->appends)
            FP4_TRY(check_position(call, sequence));
        if (sequence->count > 0)
            FP4_TRY(check_visible(call, sequence));
        FP4_TRY(fp4_add_sizes(&tokens, tokens, sequence->count));
    }

    call->queries_per_head = heads / cache->heads;
    call->queries =
        (fp4_heads){queries, options->queries, tokens, heads, cache->sides[FP4_KEYS].channels};
    call->output_layout = (fp4_heads){call->output, options->output, tokens, heads,
                                      cache->sides[FP4_VALUES].channels};
    FP4_TRY(fp4_resolve_heads(&call->queries));
    FP4_TRY(fp4_resolve_heads(&call->output_layout));
    FP4_TRY(check_score_options(call));
    return fp4_check_inputs(&call->queries, call->kernels.rows, options->parallel_for);
}

/* `append` may be NULL. It runs once nothing can fail any more. */
static fp4_status run_call(const fp4_attention_call *call, fp4_append *append)
{
    const fp4_attention_options *options = call->options;
    fp4_attention_plan plan;
    void *allocation = NULL;
    size_t bytes;

    fp4_start_plan(&plan, call);
    if (options->workspace) {
        /* It is held to the size query, so that one too small fails from the first token on. */
        FP4_TRY(fp4_attention_workspace_size(&bytes, call->queries.tokens, call->queries.heads,
                                             call->cache));
        if (options->workspace_bytes < bytes)
            return FP4_ERROR_SHORT_WORKSPACE;
    } else {
        FP4_TRY(fp4_workspace_bytes(&bytes, plan.needs, call->cache));
        FP4_NEED(allocation = malloc(bytes));
    }

    fp4_place_plan(&plan, allocation ? allocation : options->workspace);
    if (append) {
        append->staging = plan.staging;
        fp4_run_append(append);
    }
    fp4_run_plan(&plan);
    free(allocation);
    return FP4_OK;
}

static const fp4_attention_options default_options = {0};

fp4_status fp4_attend(void *output, const void *queries, size_t heads, const fp4_kv_cache *cache,
                      const fp4_kv_sequence *sequences, size_t count,
                      const fp4_attention_options *options)
{
    fp4_attention_call call = {.cache = cache,
                               .options = options ? options : &default_options,
                               .sequences = sequences,
                               .count = count,
                               .output = output};

    FP4_TRY(prepare_call(&call, queries, heads));
    return run_call(&call, NULL);
}

fp4_status fp4_append_and_attend(void *output, const void *queries, const void *keys,
                                 const void *values, size_t heads, fp4_kv_cache *cache,
                                 const fp4_kv_sequence *sequences, size_t count,
                                 const fp4_attention_options *options)
{
    fp4_attention_call call = {.cache = cache,
                               .options = options ? options : &default_options,
                               .sequences = sequences,
                               .count = count,
                               .appends = true,
                               .output = output};
    const fp4_kv_options append_options = {call.options->keys, call.options->values,
                                           call.options->backend,
                                           .parallel_for = call.options->parallel_for};
    fp4_append append;

    FP4_TRY(fp4_prepare_append(&append, cache, sequences, count, keys, values, &append_options));
    FP4_TRY(prepare_call(&call, queries, heads));
    return run_call(&call, &append);
}
