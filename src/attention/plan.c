#include "attention/plan.h"

#include "attention/append.h"
#include "base/tasks.h"
#include "base/try.h"

/* Fewer multiply-adds than this, some 10 microseconds, are not worth waking a thread for. */
#define MIN_SHARED_WORK ((size_t)1 << 18)

/*
 * A few tokens make too few groups to keep many threads busy. Their sealed segments are then shared
 * out too, and the partial results wait in the workspace.
 */
#define MAX_SPLIT_TOKENS ((size_t)8)
#define TASK_SEGMENTS    ((size_t)4)
#define MAX_PARTIALS     ((size_t)16384)

enum phase {
    SPLIT_PHASE,
    GROUP_PHASE,
    PHASES
};

struct fp4_planned_sequence {
    const fp4_kv_sequence *sequence;
    size_t first_task[PHASES];
    size_t first_token;
    size_t groups;   /* for each of the cache's heads */
    size_t segments; /* that are split off, or 0 */
    fp4_partial *partials;
    fp4_ring exact;
};

/* Offsets in a workspace. */
typedef struct regions {
    size_t partials;
    size_t staging;
    size_t bytes;
} regions;

static fp4_status lay_out(regions *at, fp4_workspace_needs needs, const fp4_kv_cache *cache)
{
    size_t end = 0;

    FP4_TRY(fp4_reserve_lines(&end, needs.sequences, sizeof(fp4_planned_sequence)));
    at->partials = end;
    FP4_TRY(fp4_reserve_lines(&end, needs.partials, sizeof(fp4_partial)));
    at->staging = end;
    FP4_TRY(fp4_reserve_lines(&end, needs.staged_tiles, fp4_ring_bytes(cache, 1)));
    return fp4_add_sizes(&at->bytes, end, FP4_CACHE_LINE);
}

fp4_status fp4_workspace_bytes(size_t *bytes, fp4_workspace_needs needs, const fp4_kv_cache *cache)
{
    regions at;

    FP4_TRY(lay_out(&at, needs, cache));
    *bytes = at.bytes;
    return FP4_OK;
}

static size_t most_partials(size_t tokens, size_t heads, const fp4_kv_cache *cache)
{
    const size_t segments = fp4_divide_up(cache->capacity, FP4_SEGMENT);

    if (segments <= TASK_SEGMENTS)
        return 0;
    return fp4_min_size(fp4_min_size(tokens, MAX_SPLIT_TOKENS) * fp4_min_size(heads, MAX_PARTIALS) *
                            fp4_min_size(segments, MAX_PARTIALS),
                        MAX_PARTIALS);
}

fp4_status fp4_largest_needs(fp4_workspace_needs *needs, size_t tokens, size_t heads,
                             const fp4_kv_cache *cache)
{
    /* A sequence is staged only if it gets more than a tile of tokens. */
    const size_t staged = fp4_min_size(cache->sequence_count, tokens / FP4_TILE);

    needs->sequences = tokens;
    needs->partials = most_partials(tokens, heads, cache);
    FP4_TRY(fp4_multiply_sizes(&needs->staged_tiles, staged, cache->exact_tiles + 2));
    return fp4_add_sizes(&needs->staged_tiles, needs->staged_tiles, tokens / FP4_TILE);
}

static size_t rows_of(const fp4_attention_call *call, const fp4_kv_sequence *sequence)
{
    return sequence->count * call->queries_per_head;
}

/* Later tiles have whole groups of rows, so only the first one's last group can be short. */
static size_t first_tile_rows(const fp4_attention_call *call, const fp4_kv_sequence *sequence)
{
    return fp4_min_size(sequence->count, FP4_TILE - sequence->position % FP4_TILE) *
           call->queries_per_head;
}

static size_t groups_of(const fp4_attention_call *call, const fp4_kv_sequence *sequence)
{
    const size_t first_rows = first_tile_rows(call, sequence);

    return fp4_divide_up(first_rows, FP4_GROUP_ROWS) +
           fp4_divide_up(rows_of(call, sequence) - first_rows, FP4_GROUP_ROWS);
}

static size_t segments_to_split(const fp4_attention_call *call, const fp4_kv_sequence *sequence)
{
    const size_t window = call->options->window;
    const size_t segments = fp4_sealed_segments(
        call->cache, sequence->position + sequence->count - 1, fp4_attended_length(call, sequence));

    if (window != 0 && window <= TASK_SEGMENTS * FP4_SEGMENT)
        return 0;
    return segments > TASK_SEGMENTS ? segments : 0;
}

static size_t count_staged_tiles(const fp4_attention_call *call, const fp4_kv_sequence *sequence)
{
    return call->appends ? fp4_staged_tiles(call->cache, sequence) : 0;
}

void fp4_start_plan(fp4_attention_plan *plan, const fp4_attention_call *call)
{
    const fp4_heads *queries = &call->queries;
    uint64_t work = 0;
    uint64_t partials = 0;

    *plan = (fp4_attention_plan){.call = call};
    for (size_t i = 0; i < call->count; i++) {
        const fp4_kv_sequence *sequence = &call->sequences[i];
        const uint64_t rows = (uint64_t)sequence->count * queries->heads;

        if (sequence->count == 0)
            continue;
        work += rows * queries->channels * fp4_attended_length(call, sequence);
        partials += rows * segments_to_split(call, sequence);
        plan->needs.sequences++;
        plan->needs.staged_tiles += count_staged_tiles(call, sequence);
    }
    if (work >= MIN_SHARED_WORK)
        plan->parallel_for = call->options->parallel_for;
    plan->splits_segments = plan->parallel_for.run && queries->tokens <= MAX_SPLIT_TOKENS &&
                            partials <= most_partials(queries->tokens, queries->heads, call->cache);
    if (plan->splits_segments)
        plan->needs.partials = (size_t)partials;
}

void fp4_place_plan(fp4_attention_plan *plan, void *workspace)
{
    const fp4_attention_call *call = plan->call;
    const fp4_kv_cache *cache = call->cache;
    uint8_t *start = fp4_align(workspace);
    regions at = {0};

    (void)lay_out(&at, plan->needs, cache); /* The workspace was measured in the same way. */
    plan->sequences = (void *)start;
    plan->staging = start + at.staging;

    fp4_planned_sequence *planned = plan->sequences;
    fp4_partial *partials = (void *)(start + at.partials);
    uint8_t *staging = plan->staging;
    size_t token = 0;

    for (size_t i = 0; i < call->count; i++) {
        const fp4_kv_sequence *sequence = &call->sequences[i];

        if (sequence->count == 0)
            continue;

        const fp4_ring staged = {staging, count_staged_tiles(call, sequence)};
        *planned = (fp4_planned_sequence){
            .sequence = sequence,
            .first_task = {plan->split_tasks, plan->group_tasks},
            .first_token = token,
            .groups = groups_of(call, sequence),
            .segments = plan->splits_segments ? segments_to_split(call, sequence) : 0,
            .partials = partials,
            .exact = staged.tiles > 0 ? staged : fp4_sequence_ring(cache, sequence->index),
        };
        plan->group_tasks += cache->heads * planned->groups;
        plan->split_tasks +=
            cache->heads * planned->groups * fp4_divide_up(planned->segments, TASK_SEGMENTS);
        partials += cache->heads * rows_of(call, sequence) * planned->segments;
        staging += fp4_ring_bytes(cache, staged.tiles);
        token += sequence->count;
        planned++;
    }
}

/* The last sequence whose tasks start no later than this one. */
static const fp4_planned_sequence *owner_of(const fp4_attention_plan *plan, enum phase phase,
                                            size_t task)
{
    size_t low = 0;

    for (size_t high = plan->needs.sequences; high - low > 1;) {
        const size_t middle = low + (high - low) / 2;

        if (plan->sequences[middle].first_task[phase] <= task)
            low = middle;
        else
            high = middle;
    }
    return &plan->sequences[low];
}

/* Groups go head by head, to find its tiles in the CPU's cache, and the longest go first. */
static fp4_query_group find_group(const fp4_attention_call *call,
                                  const fp4_planned_sequence *planned, size_t index)
{
    const size_t first_rows = first_tile_rows(call, planned->sequence);
    const size_t first_groups = fp4_divide_up(first_rows, FP4_GROUP_ROWS);
    const size_t group = planned->groups - 1 - index % planned->groups;
    const bool is_in_first_tile = group < first_groups;
    const size_t first_row = is_in_first_tile
                                 ? group * FP4_GROUP_ROWS
                                 : first_rows + (group - first_groups) * FP4_GROUP_ROWS;
    const size_t end_row = is_in_first_tile ? first_rows : rows_of(call, planned->sequence);

    return (fp4_query_group){.call = call,
                             .sequence = planned->sequence,
                             .first_token = planned->first_token,
                             .exact = planned->exact,
                             .head = index / planned->groups,
                             .first_row = first_row,
                             .rows = fp4_min_size(end_row - first_row, FP4_GROUP_ROWS)};
}

static fp4_partial *partials_of(const fp4_planned_sequence *planned, const fp4_query_group *group)
{
    const size_t row = group->head * rows_of(group->call, group->sequence) + group->first_row;

    return planned->segments ? planned->partials + row * planned->segments : NULL;
}

static void split_task(void *job, size_t task)
{
    const fp4_attention_plan *plan = job;
    const fp4_planned_sequence *planned = owner_of(plan, SPLIT_PHASE, task);
    const size_t index = task - planned->first_task[SPLIT_PHASE];
    const size_t shares = fp4_divide_up(planned->segments, TASK_SEGMENTS);
    const size_t first = index % shares * TASK_SEGMENTS;
    const fp4_query_group group = find_group(plan->call, planned, index / shares);

    fp4_attend_sealed(partials_of(planned, &group), &group,
                      (fp4_range){first, first + TASK_SEGMENTS});
}

static void group_task(void *job, size_t task)
{
    const fp4_attention_plan *plan = job;
    const fp4_planned_sequence *planned = owner_of(plan, GROUP_PHASE, task);
    const fp4_query_group group =
        find_group(plan->call, planned, task - planned->first_task[GROUP_PHASE]);

    fp4_attend_group(&group, partials_of(planned, &group));
}

void fp4_run_plan(fp4_attention_plan *plan)
{
    if (plan->split_tasks > 0)
        fp4_run_tasks(plan->parallel_for, split_task, plan, plan->split_tasks);
    fp4_run_tasks(plan->parallel_for, group_task, plan, plan->group_tasks);
}
