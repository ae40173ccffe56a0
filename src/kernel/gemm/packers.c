/* The layouts of a panel's codes. */
#include "kernel/gemm/panel.h"

#include "base/bytes.h"

#define FLOAT_FORMAT(label, bits)                                                                  \
    {                                                                                              \
        .info = {.name = (label), .block_size = FP4_KR, .element_bits = (bits), .block_rows = 1 }  \
    }

const fp4_format_row fp4_float_formats[] = {[FP4_F32] = FLOAT_FORMAT("f32", 32),
                                            [FP4_BF16] = FLOAT_FORMAT("bf16", 16),
                                            [FP4_F16] = FLOAT_FORMAT("f16", 16)};

fp4_panel fp4_panel_columns(fp4_panel panel, size_t col, size_t count)
{
    const size_t scale_bytes = fp4_panel_scale_bytes(panel.format, col);

    panel.codes += col / FP4_KR * panel.kr_bytes;
    panel.scales += scale_bytes;
    panel.cols = fp4_min_size(count, panel.cols - col);
    panel.next_codes += col / FP4_KR * panel.next_kr_bytes;
    panel.next_scales += scale_bytes;
    return panel;
}

FP4_INLINE void gather(uint8_t *codes, const fp4_panel *panel, size_t row, fp4_unit unit)
{
    const size_t bytes = fp4_row_code_bytes(panel->format, panel->cols);
    const size_t size = unit == FP4_UNIT_INT8_WORD ? 1 : unit;
    const uint8_t *packed = panel->codes;
    size_t at = 0;

    for (; at + size <= bytes; at += size)
        memcpy(codes + at, packed + fp4_interleaved_offset(unit, row, at), size);
    for (; at < bytes; at++)
        codes[at] = packed[fp4_interleaved_offset(unit, row, at)];
}

static bool takes_integers(const fp4_format_row *format)
{
    return fp4_fits_integers(format);
}

static size_t integer_kr_bytes(const fp4_format_row *format)
{
    return FP4_NR * FP4_KR / (format->info.element_bits == 8 ? 1 : 2);
}

static void widen_to_nibbles(uint8_t *dst, fp4_byte_rows codes)
{
    for (size_t row = 0; row < codes.rows; row++) {
        const uint8_t *src = codes.data + row * codes.stride;
        uint8_t *word = dst + row * FP4_UNIT_WORD;

        for (const uint8_t *end = src + codes.bytes; src < end; src += 3, word += WORD_LINE) {
            uint32_t bits = src[0] | (uint32_t)src[1] << 8 | (uint32_t)src[2] << 16;

            bits = (bits & 0x00000FFF) | (bits & 0x00FFF000) << 4;
            bits = (bits & 0x003F003F) | (bits & 0x0FC00FC0) << 2;
            fp4_store_le32(word, (bits & 0x07070707) | (bits & 0x38383838) << 1);
        }
    }
}

static void narrow_from_nibbles(uint8_t *codes, const fp4_panel *panel, size_t row)
{
    const uint8_t *end = codes + fp4_row_code_bytes(panel->format, panel->cols);

    for (const uint8_t *word = panel->codes + row * FP4_UNIT_WORD; codes < end; word += WORD_LINE) {
        const uint32_t nibbles = fp4_load_le32(word);
        uint32_t bits = 0;

        for (size_t i = 0; i < 8; i++)
            bits |= (nibbles >> 4 * i & 7) << 3 * i;
        for (size_t i = 0; i < 3; i++)
            *codes++ = (uint8_t)(bits >> 8 * i);
    }
}

static void pack_integers(const fp4_panel *panel, size_t row, fp4_byte_rows codes,
                          fp4_interleave_kernel *interleave)
{
    const size_t bits = panel->format->info.element_bits;
    uint8_t *dst = panel->codes + row * FP4_UNIT_WORD;

    if (bits == 3)
        widen_to_nibbles(dst, codes);
    else
        interleave(dst, codes, bits == 8 ? FP4_UNIT_INT8_WORD : FP4_UNIT_WORD);
}

static void unpack_integers(uint8_t *codes, const fp4_panel *panel, size_t row)
{
    const size_t bits = panel->format->info.element_bits;

    if (bits == 3)
        narrow_from_nibbles(codes, panel, row);
    else if (bits == 8)
        gather(codes, panel, row, FP4_UNIT_INT8_WORD);
    else
        gather(codes, panel, row, FP4_UNIT_WORD);
}

const fp4_packer fp4_integer_packer = {takes_integers, integer_kr_bytes, pack_integers,
                                       unpack_integers};

static bool takes_floats(const fp4_format_row *format)
{
    return !fp4_fits_integers(format);
}

static size_t float_kr_bytes(const fp4_format_row *format)
{
    return FP4_NR * FP4_KR * format->info.element_bits / 8;
}

static void pack_floats(const fp4_panel *panel, size_t row, fp4_byte_rows codes,
                        fp4_interleave_kernel *interleave)
{
    const fp4_unit unit = panel->format->info.element_bits == 32 ? FP4_UNIT_WORD : FP4_UNIT_HALF;

    interleave(panel->codes + row * unit, codes, unit);
}

static void unpack_floats(uint8_t *codes, const fp4_panel *panel, size_t row)
{
    if (panel->format->info.element_bits == 32)
        gather(codes, panel, row, FP4_UNIT_WORD);
    else
        gather(codes, panel, row, FP4_UNIT_HALF);
}

const fp4_packer fp4_float_packer = {takes_floats, float_kr_bytes, pack_floats, unpack_floats};
