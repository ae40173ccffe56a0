#include "attention/group.h"

#include "attention/segment.h"
#include "attention/tiles.h"

#include <math.h>

static void start_group(fp4_group_state *state, const fp4_query_group *group)
{
    const fp4_attention_call *call = group->call;
    const size_t position = group->sequence->position;
    size_t token = group->first_row / call->queries_per_head;
    size_t query = group->first_row % call->queries_per_head;
    const size_t first = position + token;
    size_t last = first;

    state->group = group;
    state->cache = call->cache;
    state->kernels = &call->kernels;
    state->length = fp4_attended_length(call, group->sequence);
    state->mask = fp4_mask_of(call, group->sequence);
    if (state->mask.data)
        (void)fp4_resolve_heads(&state->mask); /* It has been checked. */
    for (size_t row = 0; row < group->rows; row++) {
        state->tokens[row] = token;
        state->heads[row] = group->head * call->queries_per_head + query;
        last = position + token;
        if (++query == call->queries_per_head) {
            query = 0;
            token++;
        }
    }
    state->first_exact = fp4_first_exact_tile(call->cache, fp4_min_size(first, state->length));
    state->visible =
        fp4_visible_tokens_of(call->options, (fp4_range){first, last + 1}, state->length);

    for (size_t row = group->rows; (row & (row - 1)) != 0; row++) {
        memset(state->queries.values[row], 0, sizeof state->queries.values[row]);
        memset(state->queries.codes[row], 0, sizeof state->queries.codes[row]);
        state->queries.scales[row] = 0;
        state->queries.code_sums[row] = 0;
        memset(state->scores.codes[row], 0, sizeof state->scores.codes[row]);
        memset(state->scores.scales[row], 0, sizeof state->scores.scales[row]);
        for (size_t i = 0; i < FP4_COUNT_OF(state->scores.offsets); i++)
            state->scores.offsets[i][row] = 0;
    }
    state->queries.rows = group->rows;
}

/* Reads the queries, in the form that keys of this type need. */
static void load_queries(fp4_group_state *state, fp4_kv_type key_type)
{
    const fp4_attention_call *call = state->group->call;
    const fp4_side_layout *keys = &state->cache->sides[FP4_KEYS];
    const size_t size = keys->exact.size;
    const float scale =
        call->options->scale != 0 ? call->options->scale : 1 / sqrtf((float)keys->channels);
    fp4_queries *queries = &state->queries;

    for (size_t row = 0; row < queries->rows; row++) {
        float *values = queries->values[row];

        fp4_read_head(values, size, &call->queries, state->group->first_token + state->tokens[row],
                      state->heads[row], state->kernels->rows);
        state->kernels->tiles.plain->scale(values, scale, size);
        if (key_type == FP4_KV_BF16)
            continue;
        state->kernels->rows->rotate(values, (const uint8_t *)values, FP4_F32, size,
                                     &keys->rotation);
        queries->scales[row] = state->kernels->tiles.plain->to_int8(
            queries->codes[row], &queries->code_sums[row], values, size);
    }
}

/* A partial with a sum of 0 saw no token, and its other fields mean nothing. */
static void merge_rows(fp4_partial *totals, const fp4_partial *partials,
                       const fp4_group_state *state)
{
    const size_t size = state->cache->sides[FP4_VALUES].exact.size;

    for (size_t row = 0; row < state->group->rows; row++) {
        if (partials[row].sum != 0 && totals[row].sum != 0) {
            state->kernels->tiles.softmax->merge(&totals[row], &partials[row], size);
        } else if (partials[row].sum != 0) {
            memcpy(totals[row].values, partials[row].values, size * sizeof(float));
            totals[row].max = partials[row].max;
            totals[row].sum = partials[row].sum;
        }
    }
}

/* Either merges each segment's result into `totals`, or keeps it in `apart`. */
static void attend_sealed(fp4_partial *totals, fp4_partial *apart, fp4_group_state *state,
                          fp4_range segments)
{
    const size_t rows = state->group->rows;
    fp4_segment parts[2];

    if (segments.first >= segments.end)
        return;
    load_queries(state, state->cache->sides[FP4_KEYS].sealed.type);
    fp4_find_sealed(&parts[segments.first % 2], state, segments.first);
    for (size_t index = segments.first; index < segments.end; index++) {
        fp4_segment *next = index + 1 < segments.end ? &parts[(index + 1) % 2] : NULL;

        if (next)
            fp4_find_sealed(next, state, index + 1);
        fp4_attend_segment(state, &parts[index % 2], next);
        if (totals)
            merge_rows(totals, state->partials, state);
        else
            memcpy(apart + index * rows, state->partials, rows * sizeof *apart);
    }
}

static size_t segment_count(const fp4_group_state *state)
{
    return fp4_divide_up(state->first_exact, FP4_SEGMENT_TILES);
}

void fp4_attend_sealed(fp4_partial *partials, const fp4_query_group *group, fp4_range segments)
{
    fp4_group_state state;

    start_group(&state, group);
    segments.end = fp4_min_size(segments.end, segment_count(&state));
    attend_sealed(NULL, partials, &state, segments);
}

static uint8_t *output_of(const fp4_group_state *state, size_t row)
{
    const fp4_attention_call *call = state->group->call;

    return call->output + fp4_head_offset(&call->output_layout,
                                          state->group->first_token + state->tokens[row],
                                          state->heads[row]);
}

static size_t output_bytes(const fp4_attention_call *call)
{
    return call->output_layout.channels * fp4_dtype_size(call->output_layout.layout.dtype);
}

static void write_row(fp4_partial *total, const fp4_group_state *state, size_t row)
{
    const fp4_attention_call *call = state->group->call;
    const fp4_attention_kernels *kernels = &state->kernels->tiles;
    const size_t size = state->cache->sides[FP4_VALUES].exact.size;
    const bool is_padded = size != call->output_layout.channels;
    uint8_t padded[FP4_MAX_HEAD * sizeof(float)];

    if (total->sum == 0) {
        memset(output_of(state, row), 0, output_bytes(call));
        return;
    }
    if (call->options->sinks)
        kernels->softmax->merge(
            total, &(fp4_partial){.max = call->options->sinks[state->heads[row]], .sum = 1}, size);
    kernels->plain->scale(total->values, 1 / total->sum, size);
    kernels->softmax->narrow(is_padded ? padded : output_of(state, row),
                             call->output_layout.layout.dtype, total->values, size);
    if (is_padded)
        memcpy(output_of(state, row), padded, output_bytes(call));
}

void fp4_attend_group(const fp4_query_group *group, const fp4_partial *sealed)
{
    const fp4_tile_format values = group->call->cache->sides[FP4_VALUES].sealed;
    fp4_partial totals[FP4_GROUP_ROWS];
    fp4_group_state state;
    fp4_segment part;

    start_group(&state, group);
    for (size_t row = 0; row < FP4_GROUP_ROWS; row++)
        totals[row].sum = 0;
    for (size_t row = 0; row < group->rows; row++)
        for (size_t byte = 0; byte < output_bytes(group->call); byte += FP4_CACHE_LINE)
            FP4_PREFETCH_TO_WRITE(output_of(&state, row) + byte);

    if (!sealed)
        attend_sealed(totals, NULL, &state, (fp4_range){0, segment_count(&state)});
    for (size_t index = 0; sealed && index < segment_count(&state); index++)
        merge_rows(totals, sealed + index * group->rows, &state);
    for (size_t row = 0; values.type != FP4_KV_BF16 && row < group->rows; row++)
        if (totals[row].sum != 0)
            fp4_rotate_back(totals[row].values, FP4_VALUES, state.cache, state.kernels);

    load_queries(&state, FP4_KV_BF16);
    for (size_t first = state.first_exact; first < fp4_tiles_of(state.visible.end);
         first += FP4_SEGMENT_TILES) {
        fp4_find_exact(&part, &state, first);
        fp4_attend_segment(&state, &part, NULL);
        merge_rows(totals, state.partials, &state);
    }
    for (size_t row = 0; row < group->rows; row++)
        write_row(&totals[row], &state, row);
}
