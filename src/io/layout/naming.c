#include "io/layout/naming.h"

#include "base/compiler.h"
#include "io/util/names.h"

#define OWN FP4_OWN_MARK "v1."

/* A layout writes its first spelling, as a rule. */
static const fp4_spelling spellings[] = {
    {FP4_LAYOUT_COMPRESSED_TENSORS,
     {"_packed", "_scale", "_global_scale", "^input_global_scale"},
     .meaning = FP4_MEANS_DIVISOR},
    {FP4_LAYOUT_MODELOPT,
     {"", "_scale", "_scale_2", "^input_scale"},
     .meaning = FP4_MEANS_MULTIPLIER},
    /* The stacked experts of Llama 4 and gpt-oss. */
    {FP4_LAYOUT_MODELOPT,
     {"", "_weight_scale", "_weight_scale_2", "_input_scale"},
     .meaning = FP4_MEANS_MULTIPLIER,
     .is_transposed = true},
    /* Hugging Face's names, then OpenAI's own. */
    {FP4_LAYOUT_GPT_OSS, {"_blocks", "_scales"}, .codes_are_blocks = true},
    {FP4_LAYOUT_GPT_OSS, {".blocks", ".scales"}, .codes_are_blocks = true},
    {FP4_LAYOUT_MLX,
     {"", "^scales", "^global_scale"},
     .meaning = FP4_MEANS_AMAX,
     .tensor_scale_is_optional = true,
     .codes_are_words = true},
    {FP4_LAYOUT_GGUF,
     {"", NULL, "^scale", "^input_scale"},
     .meaning = FP4_MEANS_MULTIPLIER,
     .tensor_scale_is_optional = true},
    /* The codes keep the weight's name, so that other loaders stop at their shape. */
    {FP4_LAYOUT_LIBFP4,
     {"", OWN "%.scales", OWN "tensor_scale", OWN "input_scale", OWN "rotation"},
     .meaning = FP4_MEANS_MULTIPLIER,
     .codes_are_blocks = true},
};

const char *fp4_layout_name(fp4_layout layout)
{
    static const char *const names[] = {
        [FP4_LAYOUT_COMPRESSED_TENSORS] = "compressed-tensors",
        [FP4_LAYOUT_MODELOPT] = "modelopt",
        [FP4_LAYOUT_GPT_OSS] = "gpt-oss",
        [FP4_LAYOUT_MLX] = "mlx",
        [FP4_LAYOUT_GGUF] = "gguf",
        [FP4_LAYOUT_LIBFP4] = "libfp4",
    };

    return (size_t)layout < FP4_COUNT_OF(names) ? names[layout] : NULL;
}

const fp4_spelling *fp4_spelling_at(size_t index)
{
    return index < FP4_COUNT_OF(spellings) ? &spellings[index] : NULL;
}

const fp4_spelling *fp4_spelling_for(fp4_layout layout, const char *name)
{
    const fp4_spelling *spelling = spellings;

    while (spelling->layout != layout)
        spelling++;
    return spelling + (layout == FP4_LAYOUT_GPT_OSS && fp4_ends_with(name, "weight"));
}

bool fp4_layout_holds(fp4_layout layout, fp4_format format)
{
    if (format == FP4_MXFP4)
        return layout != FP4_LAYOUT_MODELOPT;
    if (format == FP4_NVFP4)
        return layout != FP4_LAYOUT_GPT_OSS;
    return layout == FP4_LAYOUT_LIBFP4;
}

bool fp4_part_name(fp4_name name, const char *weight, const fp4_spelling *spelling, fp4_part part,
                   fp4_format format)
{
    const char *ending = spelling->endings[part];
    size_t kept = strlen(weight);
    const char *dot = "";

    if (!ending)
        return false;
    if (*ending == '^') {
        ending++;
        if (fp4_ends_with(weight, "weight"))
            kept -= strlen("weight");
        else
            dot = ".";
    }

    const size_t before = strcspn(ending, "%");
    const bool has_format = ending[before] != '\0';
    return snprintf(name, sizeof(fp4_name), "%.*s%s%.*s%s%s", (int)kept, weight, dot, (int)before,
                    ending, has_format ? fp4_format_describe(format)->name : "",
                    ending + before + has_format) < (int)sizeof(fp4_name);
}
