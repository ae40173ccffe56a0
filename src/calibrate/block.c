/* Rows are innermost here, so that compilers vectorize across them. */
#include "calibrate/block.h"

#include "base/architecture.h"
#include "base/try.h"
#include "calibrate/blas.h"

#define LINE_VALUES      ((size_t)8) /* half a cache line, since blocks straddle them */
#define ROW_BLOCK_VALUES ((size_t)1024)
#define ROW_BLOCK_ROWS   (ROW_BLOCK_VALUES / FP4_MIN_BLOCK_SIZE) /* at most */
#define GRID_CODES       256U                                    /* at most */

typedef struct block_job {
    const fp4_gptq_band *band;
    size_t first; /* position */
    size_t size;
    size_t block; /* where it is stored in a row */
    float importance[ROW_BLOCK_VALUES];
    float elements[2 * GRID_CODES]; /* the value of each code, on one grid and then the other */
} block_job;

/* As many of the block's rows as stay in the nearest cache. */
typedef struct row_block {
    const block_job *job;
    size_t first_row;
    size_t rows;
    float weights[ROW_BLOCK_VALUES];  /* [position][row] */
    uint32_t codes[ROW_BLOCK_VALUES]; /* likewise */
    uint32_t scales[ROW_BLOCK_ROWS];
    float units[ROW_BLOCK_ROWS];
    uint32_t grids[ROW_BLOCK_ROWS]; /* where its own begins among the elements */
} row_block;

static float *errors_at(const row_block *s, size_t position)
{
    const fp4_gptq_band *band = s->job->band;

    return band->errors + (s->job->first + position) * band->dst.rows + s->first_row;
}

/*
 * Adds a position's errors to the sums of the block's earlier positions, which are `stride` apart.
 */
static void feed_back(float *restrict sums, size_t stride, const float *restrict errors,
                      size_t position, const row_block *s)
{
    const fp4_factors *f = s->job->band->factors;
    const float *shares = f->lower + (s->job->first + position) * f->positions + s->job->first;

    for (size_t j = 0; j < position; j++)
        for (size_t row = 0; row < s->rows; row++)
            sums[j * stride + row] += errors[row] * shares[j];
}

static void load_weights(row_block *s)
{
    const fp4_gptq_band *band = s->job->band;
    const size_t *columns = band->factors->columns + s->job->first;

    for (size_t row = 0; row < s->rows; row++) {
        const float *weights = band->weights + (s->first_row + row) * band->weights_stride;

        /* Rows lie too far apart for the CPU to foresee the next row block's. */
        for (size_t col = 0; s->first_row >= s->rows && col < s->job->size; col += LINE_VALUES)
            FP4_PREFETCH_TO_WRITE(weights - s->rows * band->weights_stride +
                                  s->job->block * s->job->size + col);
        for (size_t position = 0; position < s->job->size; position++)
            s->weights[position * s->rows + row] =
                columns[position] < band->dst.cols ? weights[columns[position]] : 0;
    }
}

/* The values that the block would best take if it could take any, as [row][position]. */
static void find_targets(float *targets, const row_block *s)
{
    const size_t size = s->job->size;
    float sums[ROW_BLOCK_VALUES];

    for (size_t position = 0; position < size; position++)
        memcpy(sums + position * s->rows, errors_at(s, position), s->rows * sizeof *sums);
    for (size_t position = size; position-- > 0;) {
        float errors[ROW_BLOCK_ROWS];

        for (size_t row = 0; row < s->rows; row++) {
            errors[row] = -sums[position * s->rows + row];
            targets[row * size + position] = s->weights[position * s->rows + row] - errors[row];
        }
        feed_back(sums, s->rows, errors, position, s);
    }
}

static void set_grid(row_block *s, size_t row, uint32_t scale)
{
    const fp4_gptq_band *band = s->job->band;

    s->scales[row] = scale;
    s->units[row] = fp4_scale_value(band->format, scale) * band->dst.tensor_scale *
                    fp4_block_step(band->format, scale);
    s->grids[row] = scale & fp4_second_grid_flag(band->format) ? GRID_CODES : 0;
}

/* The rows' blocks are searched as one long row. */
static fp4_status choose_scales(row_block *s)
{
    const fp4_gptq_band *band = s->job->band;
    fp4_quantize_options options = band->searching;
    float targets[ROW_BLOCK_VALUES];
    uint8_t codes[ROW_BLOCK_VALUES];
    uint8_t scales[ROW_BLOCK_ROWS * sizeof(float)];
    fp4_tensor trial = {band->dst.format, 1, s->rows * s->job->size, codes, .scales = scales};

    find_targets(targets, s);
    options.importance = options.scale_rule == FP4_SCALE_SEARCH ? s->job->importance : NULL;
    FP4_TRY(fp4_quantize(&trial, targets, FP4_F32, &options));
    for (size_t row = 0; row < s->rows; row++)
        set_grid(s, row, fp4_load_scale(band->format, scales, row));
    return FP4_OK;
}

/* No code is a negative zero. */
static void round_to_grid(uint32_t *restrict codes, const float *y, size_t count, fp4_grid grid)
{
    for (size_t i = 0; i < count; i++) {
        const uint32_t size = fp4_nearest_code(y[i], grid);

        codes[i] = fp4_signed_code(size, (fp4_to_bits(y[i]) >= FP4_F32_SIGN) & (size != 0), grid);
    }
}

/* Gives one position its codes, and turns its sums into errors. */
static void round_column(float *restrict errors, row_block *restrict s, size_t position)
{
    const fp4_format_row *format = s->job->band->format;
    const float *weights = s->weights + position * s->rows;
    const float *elements = s->job->elements;
    const size_t rows = s->rows;
    uint32_t *codes = s->codes + position * rows;

    for (size_t row = 0; row < rows; row++)
        errors[row] = (weights[row] + errors[row]) / s->units[row];
    round_to_grid(codes, errors, rows, format->grid);
    if (format->second_grid != FP4_GRID_NONE) {
        uint32_t others[ROW_BLOCK_ROWS];

        round_to_grid(others, errors, rows, format->second_grid);
        for (size_t row = 0; row < rows; row++)
            codes[row] ^= (codes[row] ^ others[row]) & (0 - s->grids[row] / GRID_CODES);
    }
    for (size_t row = 0; row < rows; row++)
        errors[row] =
            weights[row] - elements[(int32_t)(s->grids[row] + codes[row])] * s->units[row];
}

static void store_row(const row_block *s, size_t row)
{
    const fp4_gptq_band *band = s->job->band;
    const fp4_format_row *format = band->format;
    const size_t *columns = band->factors->columns + s->job->first;
    const size_t block = s->job->block;
    const size_t first_col = block * s->job->size;
    const size_t at =
        band->row_factors ? band->row_factors->columns[s->first_row + row] : s->first_row + row;
    uint8_t codes[FP4_MAX_BLOCK_SIZE] = {0};

    for (size_t position = 0; position < s->job->size; position++)
        codes[columns[position] - first_col] = (uint8_t)s->codes[position * s->rows + row];
    fp4_pack_codes(band->dst.codes + at * band->dst.codes_stride + block * fp4_block_bytes(format),
                   codes, fp4_min_size(s->job->size, band->dst.cols - first_col), format);
    if (format->scale_type)
        fp4_store_scale(format, band->dst.scales + at * band->dst.scales_stride, block,
                        s->scales[row]);
}

static float *residuals_at(const row_block *s, size_t position)
{
    return s->job->band->residuals + position * s->job->band->dst.rows + s->first_row;
}

/*
 * Adds the finished rows' shares to the row block's sums. They are no part of the row block's own
 * residuals, which is why those start at minus as much.
 */
static void take_from_later_rows(const row_block *s)
{
    for (size_t position = 0; position < s->job->size; position++)
        for (size_t row = 0; row < s->rows; row++)
            errors_at(s, position)[row] -= residuals_at(s, position)[row];
}

static void add_to_residuals(const row_block *s, size_t position)
{
    for (size_t row = 0; s->job->band->row_factors && row < s->rows; row++)
        residuals_at(s, position)[row] += errors_at(s, position)[row];
}

static fp4_status quantize_row_block(row_block *s)
{
    load_weights(s);
    if (s->job->band->row_factors)
        take_from_later_rows(s);
    FP4_TRY(choose_scales(s));
    for (size_t position = s->job->size; position-- > 0;) {
        add_to_residuals(s, position); /* the sum, before rounding turns it into the error */
        round_column(errors_at(s, position), s, position);
        add_to_residuals(s, position);
        feed_back(errors_at(s, 0), s->job->band->dst.rows, errors_at(s, position), position, s);
    }
    for (size_t row = 0; row < s->rows; row++)
        store_row(s, row);
    return FP4_OK;
}

#ifdef FP4_X86_64
/* This much is not BLAS, and at the baseline's vector width it would take as long. */
__attribute__((flatten, target("avx2"))) static fp4_status quantize_rows_on_avx2(row_block *s)
{
    return quantize_row_block(s);
}

__attribute__((flatten, target("avx512f"))) static fp4_status quantize_rows_on_avx512(row_block *s)
{
    return quantize_row_block(s);
}
#endif

static fp4_status quantize_rows_on(fp4_backend backend, row_block *s)
{
#ifdef FP4_X86_64
    if (backend == FP4_BACKEND_AVX512 || backend == FP4_BACKEND_AVX512_BASE)
        return quantize_rows_on_avx512(s);
    if (backend == FP4_BACKEND_AVX2 || backend == FP4_BACKEND_AVX2_BASE)
        return quantize_rows_on_avx2(s);
#endif
    (void)backend;
    return quantize_row_block(s);
}

static void list_elements(float *elements, fp4_grid grid)
{
    for (uint32_t code = 0; grid != FP4_GRID_NONE && code < 2 * fp4_grids[grid].type->sign_bit;
         code++)
        elements[code] = fp4_grid_decode(grid, code);
}

/* Rows are halved as the columns are. Row blocks are counted from the last row. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the row blocks */
static fp4_status quantize_row_blocks(row_block *s, size_t first, size_t end)
{
    const fp4_gptq_band *band = s->job->band;
    const size_t height = band->row_factors ? FP4_ROW_GROUP : ROW_BLOCK_VALUES / s->job->size;
    const size_t middle = end - fp4_divide_up(end - first, height) / 2 * height;
    const size_t rows = band->dst.rows;

    if (middle == end) {
        s->first_row = first;
        s->rows = end - first;
        return quantize_rows_on(band->searching.backend, s);
    }
    FP4_TRY(quantize_row_blocks(s, middle, end));
    if (band->row_factors) {
        const fp4_sgemm shares = {
            .sum = band->residuals + first,
            .stride = rows,
            .rows = s->job->size,
            .cols = middle - first,
            .depth = end - middle,
            .subtracts = true,
            .a = {band->residuals + middle, .stride = rows},
            .b = {band->row_factors->lower + middle * rows + first, .stride = rows},
        };
        fp4_add_gemm(shares, band->threads);
    }
    return quantize_row_blocks(s, first, middle);
}

fp4_status fp4_gptq_block(const fp4_gptq_band *band, size_t first)
{
    const size_t size = band->format->info.block_size;
    block_job job = {band, first, size, .block = band->factors->columns[first] / size};
    row_block s = {.job = &job};

    list_elements(job.elements, band->format->grid);
    list_elements(job.elements + GRID_CODES, band->format->second_grid);
    for (size_t i = 0; i < ROW_BLOCK_VALUES; i += job.size)
        memcpy(job.importance + i, band->factors->weights + first, job.size * sizeof(float));
    if (band->row_factors)
        memset(band->residuals, 0, size * band->dst.rows * sizeof(float));
    return quantize_row_blocks(&s, 0, band->dst.rows);
}
