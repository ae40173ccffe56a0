#include "attention/segment.h"

#define MINUS_INFINITY fp4_from_bits(FP4_F32_SIGN | FP4_F32_INF)

static bool starts_token(const fp4_group_state *state, size_t row)
{
    return row == 0 || state->tokens[row] != state->tokens[row - 1];
}

/* A row's mask for some tiles. Beyond the sequence's end, it hides all. */
static void read_mask(float mask[FP4_SEGMENT], const fp4_group_state *state, size_t row,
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

static uint32_t find_visible_tiles(const fp4_group_state *state, fp4_range tiles)
{
    const fp4_range gap = state->visible.gap;
    const uint32_t in_gap =
        bits_before(tiles, gap.end / FP4_TILE) & ~bits_before(tiles, fp4_tiles_of(gap.first));
    const uint32_t is_visible = bits_before(tiles, fp4_tiles_of(state->visible.end)) & ~in_gap;
    _Alignas(FP4_CACHE_LINE) float mask[FP4_SEGMENT];
    uint32_t unmasked = 0;

    if (!state->mask.data || is_visible == 0)
        return is_visible;
    for (size_t row = 0; row < state->group->rows && (is_visible & ~unmasked); row++) {
        if (starts_token(state, row)) {
            read_mask(mask, state, row, tiles);
            unmasked |= state->kernels->tiles.plain->visible_tiles(mask, tiles.end - tiles.first);
        }
    }
    return is_visible & unmasked;
}

/* Takes up to a segment's worth of tiles from `first`, and stops before the tile `end`. */
static void list_tiles(fp4_segment *part, const fp4_group_state *state, size_t first, size_t end)
{
    part->tiles = (fp4_range){first, fp4_min_size(first + FP4_SEGMENT_TILES, end)};
    part->count = 0;
    for (uint32_t bits = find_visible_tiles(state, part->tiles); bits != 0; bits >>= 1, first++)
        if (bits & 1)
            part->indexes[part->count++] = first;
    part->sides[FP4_KEYS].count = part->count;
    part->sides[FP4_VALUES].count = part->count;
}

void fp4_find_sealed(fp4_segment *part, const fp4_group_state *state, size_t index)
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

void fp4_find_exact(fp4_segment *part, const fp4_group_state *state, size_t first)
{
    const fp4_query_group *group = state->group;

    list_tiles(part, state, first, fp4_tiles_of(state->visible.end));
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
static void aim_prefetches(fp4_segment *part, const fp4_segment *next)
{
    fp4_tiles *values = &part->sides[FP4_VALUES];

    for (size_t i = 0; i < part->count; i++) {
        part->sides[FP4_KEYS].ahead[i] = values->data[i];
        values->ahead[i] =
            next && i < next->count ? next->sides[FP4_KEYS].data[i] : values->data[i];
    }
}

static void score(fp4_group_state *state, const fp4_segment *part)
{
    const fp4_attention_kernels *kernels = &state->kernels->tiles;
    const fp4_tiles *keys = &part->sides[FP4_KEYS];
    const bool has_centres = keys->format.type != FP4_KV_BF16;
    const bool has_first_key = has_centres && part->indexes[0] == 0;
    fp4_scores *scores = &state->scores;

    if (has_centres)
        kernels->softmax->offsets(scores, &state->queries, part->centres,
                                  part->count + has_first_key, keys->format.size);
    kernels->gemms->scores(scores, &state->queries, keys);
    for (size_t row = 0; has_first_key && row < state->group->rows; row++)
        scores->values[row][0] += scores->offsets[part->count][row] - scores->offsets[0][row];
}

static void hide(float *scores, const fp4_segment *part, fp4_range tokens)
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

static void cap_and_mask(fp4_group_state *state, const fp4_segment *part)
{
    const fp4_attention_options *options = state->group->call->options;
    const fp4_attention_kernels *kernels = &state->kernels->tiles;
    _Alignas(FP4_CACHE_LINE) float mask[FP4_SEGMENT];

    for (size_t row = 0; row < state->group->rows; row++) {
        const size_t position = state->group->sequence->position + state->tokens[row];
        const fp4_visible_tokens visible =
            fp4_visible_tokens_of(options, (fp4_range){position, position + 1}, state->length);
        float *scores = state->scores.values[row];

        if (options->soft_cap != 0)
            kernels->softmax->soft_cap(scores, part->count * FP4_TILE, options->soft_cap);
        if (state->mask.data && starts_token(state, row))
            read_mask(mask, state, row, part->tiles);
        for (size_t i = 0; state->mask.data && i < part->count; i++)
            kernels->plain->add_mask(scores + i * FP4_TILE,
                                     mask + (part->indexes[i] - part->tiles.first) * FP4_TILE);
        hide(scores, part, visible.gap);
        hide(scores, part, (fp4_range){visible.end, SIZE_MAX});
    }
}

void fp4_attend_segment(fp4_group_state *state, fp4_segment *part, const fp4_segment *next)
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
    kernels->gemms->weigh_values(state->partials, &state->scores, rows, values);
}
