/* A packed tensor's data is a table of its matrices, followed by their memory. */
#include "buffer.h"

#include "pages.h"
#include "settings.h"

#include <stdlib.h>
#include <string.h>

#define ALIGNMENT 64

/* ggml gives loading no way to fail. */
static void check(fp4_status status, const tensor *t)
{
    if (status != FP4_OK)
        GGML_ABORT("libfp4: tensor %s: %s", t->name, fp4_status_message(status));
}

/* 0 for a type that is not one of libfp4's block formats. */
static fp4_format format_of(const tensor *t)
{
    switch (t->type) {
    case GGML_TYPE_MXFP4:
        return FP4_MXFP4;
    case GGML_TYPE_NVFP4:
        return FP4_NVFP4;
    case GGML_TYPE_Q8_0:
        return FP4_INT8_G32;
    default:
        return 0;
    }
}

bool can_pack(const tensor *t)
{
    return (format_of(t) || t->type == GGML_TYPE_BF16) && !ggml_is_empty(t);
}

bool is_packed(const tensor *t)
{
    const tensor *owner = owner_of(t);

    return owner->buffer && owner->buffer->buft == &packed_buffer_type && can_pack(owner);
}

fp4_weights *const *packed_matrices(const tensor *t)
{
    return t->data;
}

/* One matrix of a quantized tensor, without memory. The graph applies any tensor scale. */
static fp4_tensor quantized_matrix(const tensor *t)
{
    return (fp4_tensor){format_of(t), (size_t)t->ne[1], (size_t)t->ne[0], .tensor_scale = 1};
}

static fp4_float_matrix bf16_matrix(const tensor *t, const void *values)
{
    return (fp4_float_matrix){values, FP4_BF16, (size_t)t->ne[1], .cols = (size_t)t->ne[0]};
}

static size_t packed_matrix_bytes(const tensor *t)
{
    const fp4_tensor quantized = quantized_matrix(t);
    const fp4_float_matrix floats = bf16_matrix(t, NULL);
    size_t bytes;

    check(quantized.format ? fp4_weights_size(&bytes, &quantized)
                           : fp4_weights_floats_size(&bytes, &floats),
          t);
    return bytes;
}

static fp4_status pack_blocks(fp4_weights **weights, const tensor *t, const void *blocks,
                              const fp4_pack_options *options)
{
    fp4_tensor plain = quantized_matrix(t);
    const size_t bytes = plain.rows * t->nb[1];

    plain.codes = allocate_pages(bytes); /* malloc() would keep the scratch resident */
    if (!plain.codes)
        return FP4_ERROR_OUT_OF_MEMORY;
    plain.scales =
        plain.codes + plain.rows * plain.cols * fp4_format_describe(plain.format)->element_bits / 8;

    fp4_status status = fp4_import(&plain, blocks, FP4_PACKING_GGML);
    release_if_from_file(blocks, bytes);
    if (status == FP4_OK)
        status = fp4_weights_pack(weights, &plain, options);
    free_pages(plain.codes, bytes);
    return status;
}

fp4_status pack_matrix(fp4_weights **weights, const tensor *t, const void *rows,
                       const fp4_pack_options *options)
{
    if (format_of(t))
        return pack_blocks(weights, t, rows, options);

    const fp4_float_matrix floats = bf16_matrix(t, rows);
    const fp4_status status = fp4_weights_pack_floats(weights, &floats, options);
    release_if_from_file(rows, floats.rows * t->nb[1]);
    return status;
}

/* The reverse of pack_matrix(). */
static void unpack_matrix(char *rows, const tensor *t, const fp4_weights *weights)
{
    fp4_tensor plain = quantized_matrix(t);

    if (!plain.format) {
        for (int32_t row = 0; row < t->ne[1]; row++)
            check(
                fp4_weights_lookup(rows + (size_t)row * t->nb[1], FP4_BF16, weights, &row, 1, NULL),
                t);
        return;
    }
    check(fp4_tensor_alloc(&plain, plain.format, plain.rows, plain.cols), t);
    check(fp4_weights_unpack(&plain, weights), t);
    check(fp4_export(rows, FP4_PACKING_GGML, &plain), t);
    fp4_tensor_free(&plain);
}

static void set_tensor(ggml_backend_buffer_t buffer, tensor *t, const void *data, size_t offset,
                       size_t size)
{
    (void)buffer;
    if (!is_packed(t)) {
        memcpy((char *)t->data + offset, data, size);
        return;
    }
    if (t->view_src || offset % t->nb[2] != 0 || size % t->nb[2] != 0)
        GGML_ABORT("libfp4: tensor %s can be written only in whole matrices", t->name);

    fp4_weights **table = t->data;
    char *memory = (char *)(table + count_matrices(t));
    const size_t bytes = packed_matrix_bytes(t);
    for (size_t at = 0, i = offset / t->nb[2]; at < size; at += t->nb[2], i++)
        check(pack_matrix(
                  &table[i], t, (const char *)data + at,
                  &(fp4_pack_options){settings.isa, memory + i * bytes, .memory_bytes = bytes}),
              t);
}

/* ggml asks for a copy when it must run some other operation on a weight. */
static void get_tensor(ggml_backend_buffer_t buffer, const tensor *t, void *data, size_t offset,
                       size_t size)
{
    (void)buffer;
    if (!is_packed(t)) {
        memcpy(data, (const char *)t->data + offset, size);
        return;
    }

    const tensor *owner = owner_of(t);
    const size_t matrix_bytes = owner->nb[2];
    char *rows = malloc(matrix_bytes);

    check(rows ? FP4_OK : FP4_ERROR_OUT_OF_MEMORY, t);
    for (size_t done = 0, count; done < size; done += count) {
        const size_t at = t->view_offs + offset + done;
        const size_t left_in_matrix = matrix_bytes - at % matrix_bytes;

        count = size - done < left_in_matrix ? size - done : left_in_matrix;
        unpack_matrix(rows, owner, packed_matrices(owner)[at / matrix_bytes]);
        memcpy((char *)data + done, rows + at % matrix_bytes, count);
    }
    free(rows);
}

static void *get_base(ggml_backend_buffer_t buffer)
{
    return buffer->context;
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value)
{
    memset(buffer->context, value, buffer->size);
}

static void free_buffer(ggml_backend_buffer_t buffer)
{
    free_pages(buffer->context, buffer->size);
}

static ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size)
{
    const struct ggml_backend_buffer_i calls = {.free_buffer = free_buffer,
                                                .get_base = get_base,
                                                .set_tensor = set_tensor,
                                                .get_tensor = get_tensor,
                                                .clear = clear};
    void *memory = allocate_pages(size);

    (void)type;
    return memory ? ggml_backend_buffer_init(&packed_buffer_type, calls, memory, size) : NULL;
}

/* llama.cpp puts a LoRA adapter where its weight lies, but ggml must read it in place. */
static ggml_backend_buffer_t alloc_for_tensors(ggml_backend_buffer_type_t type, tensor **tensors,
                                               int count)
{
    struct ggml_backend_buffer_type without_this_call = *type;
    int weights = 0;

    for (int i = 0; i < count; i++)
        weights += can_pack(tensors[i]) && !strstr(tensors[i]->name, ".lora_");
    if (weights == 0)
        return ggml_backend_buft_alloc_buffer_n(ggml_backend_cpu_buffer_type(), tensors, count);

    without_this_call.iface.alloc_buffer_n = NULL;
    ggml_backend_buffer_t buffer =
        ggml_backend_buft_alloc_buffer_n(&without_this_call, tensors, count);
    if (buffer)
        announce(weights, buffer->size);
    return buffer;
}

static size_t get_alloc_size(ggml_backend_buffer_type_t type, const tensor *t)
{
    (void)type;
    if (!can_pack(t))
        return ggml_nbytes(t);
    return count_matrices(t) * (sizeof(fp4_weights *) + packed_matrix_bytes(t));
}

static size_t get_alignment(ggml_backend_buffer_type_t type)
{
    (void)type;
    return ALIGNMENT;
}

static const char *get_name(ggml_backend_buffer_type_t type)
{
    (void)type;
    return "FP4";
}

struct ggml_backend_buffer_type packed_buffer_type = {
    .iface = {.get_name = get_name,
              .alloc_buffer = alloc_buffer,
              .alloc_buffer_n = alloc_for_tensors,
              .get_alignment = get_alignment,
              .get_alloc_size = get_alloc_size},
};
