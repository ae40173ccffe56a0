#include "attention/group.h"

#include "attention/tiles.h"

#define MINUS_INFINITY fp4_from_bits(FP4_F32_SIGN | FP4_F32_INF)

fp4_sight fp4_sight_of(const fp4_attention_options *options, fp4_range positions, size_t length)
{
    const size_t window = options->window;
    const size_t start = window ? fp4_subtract_or_zero(positions.first + 1, window) : 0;
    size_t end = positions.end;

    if (options->is_bidirectional)
        end = window && window < length
                  ? fp4_max_size(positions.end - 1 + window, options->sink_tokens)
                  : length;
    return (fp4_sight){{fp4_min_size(options->sink_tokens, start), start},
                       fp4_min_size(end, length)};
}

/* A group, and what is worked out for it once. */
typedef struct group_state {
    fp4_queries queries;
    fp4_scores scores;
    fp4_partial partials[FP4_GROUP_ROWS];
    const fp4_query_group *group;
    const fp4_kv_cache *cache;
    const fp4_kv_kernels *kernels;
    fp4_heads mask;
    size_t length;
    size_t first_exact;
    fp4_sight sight;
    size_t tokens[FP4_GROUP_ROWS]; /* of each row, counted from the sequence's first query */
    size_t heads[FP4_GROUP_ROWS];
} group_state;

static void start_group(group_state *state, const fp4_query_group *group)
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
    state->sight = fp4_sight_of(call->options, (fp4_range){first, last + 1}, state->length);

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
static void load_queries(group_state *state, fp4_kv_type key_type)
{
    const fp4_attention_call *call = state->group->call;
    const fp4_side_layout *keys = &state->cache->sides[FP4_KEYS];
    const size_t size = keys->exact.size;
    const float scale =
        call->options->scale != 0 ? call->options->scale : state->cache->default_scale;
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

/* The tiles of a segment in which some row sees a token. */
typedef struct segment {
    fp4_range tiles; /* seen or not */
    size_t count;
    size_t indexes[FP4_SEGMENT_TILES];
    fp4_tiles sides[FP4_SIDES];
    const int8_t *centres[FP4_SEGMENT_TILES + 1];
} segment;

static bool starts_token(const group_state *state, size_t row)
{
    return row == 0 || state->tokens[row] != state->tokens[row - 1];
}

/* A row's mask for some tiles. Beyond the sequence's end, it hides all. */
static void read_mask(float mask[FP4_SEGMENT], const group_state *state, size_t row,
                      fp4_range tiles)
{
    const size_t first = tiles.first * FP4_TILE;
    const size_t count = fp4_min_size(tiles.end * FP4_TILE, state->length) - first;
    const fp4_dtype dtype = state->mask.layout.dtype;

    state->kernels->rows->widen(mask,
                                state->mask.data +
                                    fp4_head_offset(&state->mask, state->tokens[row], 0) +
                                    first * fp4_dtype_size(dtype),
                                dtype, count);
    for (size_t i = count; i % FP4_TILE != 0; i++)
        mask[i] = MINUS_INFINITY;
}

/* A bit for each of `tiles`, set for those before the tile `end`. */
static uint32_t bits_before(fp4_range tiles, size_t end)
{
    return (1U << fp4_subtract_or_zero(fp4_min_size(end, tiles.end), tiles.first)) - 1;
}

static uint32_t visible_tiles(const group_state *state, fp4_range tiles)
{
    const fp4_range gap = state->sight.gap;
    const uint32_t in_gap =
        bits_before(tiles, gap.end / FP4_TILE) & ~bits_before(tiles, fp4_tiles_of(gap.first));
    const uint32_t in_sight = bits_before(tiles, fp4_tiles_of(state->sight.end)) & ~in_gap;
    _Alignas(FP4_CACHE_LINE) float mask[FP4_SEGMENT];
    uint32_t unmasked = 0;

    if (!state->mask.data || in_sight == 0)
        return in_sight;
    for (size_t row = 0; row < state->group->rows && (in_sight & ~unmasked); row++) {
        if (starts_token(state, row)) {
            read_mask(mask, state, row, tiles);
            unmasked |= state->kernels->tiles.plain->visible_tiles(mask, tiles.end - tiles.first);
        }
    }
    return in_sight & unmasked;
}

/* Takes up to a segment's worth of tiles from `first`, and stops before the tile `end`. */
static void list_tiles(segment *part, const group_state *state, size_t first, size_t end)
{
    part->tiles = (fp4_range){first, fp4_min_size(first + FP4_SEGMENT_TILES, end)};
    part->count = 0;
    for (uint32_t bits = visible_tiles(state, part->tiles); bits != 0; bits >>= 1, first++)
        if (bits & 1)
            part->indexes[part->count++] = first;
    part->sides[FP4_KEYS].count = part->count;
    part->sides[FP4_VALUES].count = part->count;
}

static void find_sealed(segment *part, const group_state *state, size_t index)
{
    const fp4_query_group *group = state->group;
    const fp4_tile_format keys = state->cache->sides[FP4_KEYS].sealed;
    const size_t centre_bytes = keys.type == FP4_KV_BF16 ? 0 : fp4_centre_bytes(keys.size);

    list_tiles(part, state, index * FP4_SEGMENT_TILES, state->first_exact);
    for (size_t side = 0; side < FP4_SIDES; side++)
        part->sides[side].format = state->cache->sides[side].sealed;
    for (size_t i = 0; i < part->count; i++) {
        const fp4_sealed_tile tile =
            fp4_find_tile(state->cache, group->sequence, group->head, part->indexes[i]);

        for (size_t side = 0; side < FP4_SIDES; side++)
            part->sides[side].data[i] = tile.data[side];
        part->centres[i] = tile.centre;
        for (size_t byte = 0; byte < centre_bytes; byte += FP4_CACHE_LINE)
            FP4_PREFETCH(tile.centre + byte);
        if (i == 0)
            part->centres[part->count] = tile.first_centre;
    }
}

static void find_exact(segment *part, const group_state *state, size_t first)
{
    const fp4_query_group *group = state->group;

    list_tiles(part, state, first, fp4_tiles_of(state->sight.end));
    for (size_t side = 0; side < FP4_SIDES; side++) {
        const fp4_side_layout *layout = &state->cache->sides[side];

        part->sides[side].format = layout->exact;
        for (size_t i = 0; i < part->count; i++)
            part->sides[side].data[i] =
                fp4_ring_slot(state->cache, group->exact, group->head, part->indexes[i]) +
                layout->ring_offset;
    }
}

/* The values are fetched while the keys are multiplied, and the next keys during the values. */
static void aim_prefetches(segment *part, const segment *next)
{
    fp4_tiles *values = &part->sides[FP4_VALUES];

    for (size_t i = 0; i < part->count; i++) {
        part->sides[FP4_KEYS].ahead[i] = values->data[i];
        values->ahead[i] =
            next && i < next->count ? next->sides[FP4_KEYS].data[i] : values->data[i];
    }
}

static void score(group_state *state, const segment *part)
{
    const fp4_attention_kernels *kernels = &state->kernels->tiles;
    const fp4_tiles *keys = &part->sides[FP4_KEYS];
    const bool has_centres = keys->format.type != FP4_KV_BF16;
    const bool has_first_key = has_centres && part->indexes[0] == 0;
    fp4_scores *scores = &state->scores;

    if (has_centres)
        kernels->softmax->offsets(scores, &state->queries, part->centres,
                                  part->count + has_first_key, keys->format.size);
    kernels->products->scores(scores, &state->queries, keys);
    for (size_t row = 0; has_first_key && row < state->group->rows; row++)
        scores->values[row][0] += scores->offsets[part->count][row] - scores->offsets[0][row];
}

static void hide(float *scores, const segment *part, fp4_range tokens)
{
    if (tokens.first >= fp4_min_size(tokens.end, part->tiles.end * FP4_TILE) ||
        tokens.end <= part->tiles.first * FP4_TILE)
        return;
    for (size_t i = 0; i < part->count; i++) {
        const size_t start = part->indexes[i] * FP4_TILE;
        const size_t end = fp4_min_size(fp4_subtract_or_zero(tokens.end, start), FP4_TILE);

        for (size_t lane = fp4_subtract_or_zero(tokens.first, start); lane < end; lane++)
            scores[i * FP4_TILE + lane] = MINUS_INFINITY;
    }
}

static void cap_and_mask(group_state *state, const segment *part)
{
    const fp4_attention_options *options = state->group->call->options;
    const fp4_attention_kernels *kernels = &state->kernels->tiles;
    _Alignas(FP4_CACHE_LINE) float mask[FP4_SEGMENT];

    for (size_t row = 0; row < state->group->rows; row++) {
        const size_t position = state->group->sequence->position + state->tokens[row];
        const fp4_sight sight =
            fp4_sight_of(options, (fp4_range){position, position + 1}, state->length);
        float *scores = state->scores.values[row];

        if (options->soft_cap != 0)
            kernels->softmax->soft_cap(scores, part->count * FP4_TILE, options->soft_cap);
        if (state->mask.data && starts_token(state, row))
            read_mask(mask, state, row, part->tiles);
        for (size_t i = 0; state->mask.data && i < part->count; i++)
            kernels->plain->add_mask(scores + i * FP4_TILE,
                                     mask + (part->indexes[i] - part->tiles.first) * FP4_TILE);
        hide(scores, part, sight.gap);
        hide(scores, part, (fp4_range){sight.end, SIZE_MAX});
    }
}

/* Leaves the result in the state's partials. `next` may be NULL. */
static void attend_segment(group_state *state, segment *part, const segment *next)
{
    const fp4_attention_kernels *kernels = &state->kernels->tiles;
    const fp4_tiles *values = &part->sides[FP4_VALUES];
    const size_t rows = state->group->rows;

    if (part->count == 0) {
        for (size_t row = 0; row < rows; row++)
            state->partials[row].sum = 0;
        return;
    }
    aim_prefetches(part, next);
    score(state, part);
    cap_and_mask(state, part);
    kernels->softmax->softmax(state->partials, &state->scores, rows, values);
    kernels->products->weigh_values(state->partials, &state->scores, rows, values);
}

/* A partial with a sum of 0 saw no token, and its other fields mean nothing. */
static void merge_rows(fp4_partial *totals, const fp4_partial *partials, const group_state *state)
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
static void attend_sealed(fp4_partial *totals, fp4_partial *apart, group_state *state,
                          fp4_range segments)
{
    const size_t rows = state->group->rows;
    segment parts[2];

    if (segments.first >= segments.end)
        return;
    load_queries(state, state->cache->sides[FP4_KEYS].sealed.type);
    find_sealed(&parts[segments.first % 2], state, segments.first);
    for (size_t index = segments.first; index < segments.end; index++) {
        segment *next = index + 1 < segments.end ? &parts[(index + 1) % 2] : NULL;

        if (next)
            find_sealed(next, state, index + 1);
        attend_segment(state, &parts[index % 2], next);
        if (totals)
            merge_rows(totals, state->partials, state);
        else
            memcpy(apart + index * rows, state->partials, rows * sizeof *apart);
    }
}

static size_t segment_count(const group_state *state)
{
    return fp4_divide_up(state->first_exact, FP4_SEGMENT_TILES);
}

void fp4_attend_segments(fp4_partial *partials, const fp4_query_group *group, fp4_range segments)
{
    group_state state;

    start_group(&state, group);
    segments.end = fp4_min_size(segments.end, segment_count(&state));
    attend_sealed(NULL, partials, &state, segments);
}

static uint8_t *output_of(const group_state *state, size_t row)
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

static void write_row(fp4_partial *total, const group_state *state, size_t row)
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
    group_state state;
    segment part;

    start_group(&state, group);
    for (size_t row = 0; row < group->rows; row++) {
        for (size_t byte = 0; byte < output_bytes(group->call); byte += FP4_CACHE_LINE)
            FP4_PREFETCH_TO_WRITE(output_of(&state, row) + byte);
        totals[row].sum = 0;
    }

    if (!sealed)
        attend_sealed(totals, NULL, &state, (fp4_range){0, segment_count(&state)});
    for (size_t index = 0; sealed && index < segment_count(&state); index++)
        merge_rows(totals, sealed + index * group->rows, &state);
    for (size_t row = 0; values.type != FP4_KV_BF16 && row < group->rows; row++)
        if (totals[row].sum != 0)
            fp4_rotate_back(totals[row].values, FP4_VALUES, state.cache, state.kernels);

    load_queries(&state, FP4_KV_BF16);
    for (size_t first = state.first_exact; first < fp4_tiles_of(state.sight.end);
         first += FP4_SEGMENT_TILES) {
        find_exact(&part, &state, first);
        attend_segment(&state, &part, NULL);
        merge_rows(totals, state.partials, &state);
    }
    for (size_t row = 0; row < group->rows; row++)
        write_row(&totals[row], &state, row);
}
