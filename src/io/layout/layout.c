/* The table of layouts, and the questions that concern them all. */
#include "io/layout/layout.h"

#include "base/compiler.h"

#define LIST_LAYOUT(number, class) [number] = &(class),

static const fp4_layout_class *const layouts[] = {FP4_LAYOUTS(LIST_LAYOUT)};

const fp4_layout_class *fp4_layout_class_of(fp4_layout layout)
{
    return (size_t)layout < FP4_COUNT_OF(layouts) ? layouts[layout] : NULL;
}

const char *fp4_layout_name(fp4_layout layout)
{
    return fp4_layout_class_of(layout) ? layouts[layout]->name : NULL;
}

bool fp4_layout_is_writable(fp4_layout layout)
{
    return fp4_layout_class_of(layout) && layouts[layout]->naming_for;
}

const char *fp4_reader_name(fp4_reader reader)
{
    static const char *const names[] = {[FP4_READER_TRANSFORMERS] = "transformers",
                                        [FP4_READER_VLLM] = "vllm",
                                        [FP4_READER_LLAMA_CPP] = "llama.cpp",
                                        [FP4_READER_MLX] = "mlx"};

    return (size_t)reader < FP4_COUNT_OF(names) ? names[reader] : NULL;
}

bool fp4_layout_holds(const fp4_layout_class *layout, fp4_format format)
{
    const fp4_format *held = layout->formats;

    while (held && *held && *held != format)
        held++;
    return !held || *held;
}

const fp4_layout_class *fp4_most_general_layout(fp4_container container)
{
    return container == FP4_GGUF ? &fp4_gguf_layout : &fp4_native_layout;
}

const fp4_layout_class *fp4_layout_to_try(size_t index, const fp4_model *model, fp4_reader reader)
{
    static const fp4_layout_class *const usual[] = {&fp4_compressed_tensors_layout,
                                                    &fp4_modelopt_layout, &fp4_gpt_oss_layout};
    static const fp4_layout_class *const for_mlx[] = {&fp4_mlx_layout, &fp4_gpt_oss_layout};

    if (fp4_model_container(model) == FP4_GGUF || reader == FP4_READER_LLAMA_CPP)
        return index == 0 ? &fp4_gguf_layout : NULL;
    if (reader == FP4_READER_MLX)
        return index < FP4_COUNT_OF(for_mlx) ? for_mlx[index] : NULL;
    return index < FP4_COUNT_OF(usual) ? usual[index] : NULL;
}

fp4_verdict fp4_judge(const fp4_checkpoint *checkpoint, fp4_reader reader)
{
    const fp4_model *model = checkpoint->model;
    const fp4_layout_class *layout = checkpoint->layout;

    if (!layout->judge)
        return FP4_NOT_ITS_LAYOUT;
    /* The file may well be put beside a config later, so a misreading still counts. */
    if (layout->container == FP4_SAFETENSORS && !model->config.main.text) {
        const fp4_verdict verdict = layout->judge(checkpoint, reader);

        return verdict.kind == FP4_MISREADS ? verdict
                                            : FP4_REFUSING("needs a folder with a config");
    }
    if ((reader == FP4_READER_TRANSFORMERS &&
         fp4_has_quirk(model->family, FP4_NOT_IN_TRANSFORMERS)) ||
        (reader == FP4_READER_VLLM && fp4_has_quirk(model->family, FP4_NOT_IN_VLLM)))
        return FP4_REFUSING("does not have this family of models");
    return layout->judge(checkpoint, reader);
}

bool fp4_is_cache_scale(const char *name)
{
    return fp4_matches_any(name, "*.k_scale *.v_scale *.q_scale *.kv_scale *.prob_scale "
                                 "*_proj.output_scale *_fake_quantizer.qscale_act");
}

bool fp4_rename_cache_scale(fp4_name renamed, const char *name, const fp4_layout_class *layout)
{
    if (!layout->cache_scale_name || !fp4_matches_any(name, "*.k_scale *.v_scale"))
        return false;

    const bool is_in_projection = fp4_matches_any(name, "*.k_proj.k_scale *.v_proj.v_scale");
    const size_t kept = strlen(name) - strlen(is_in_projection ? "k_proj.k_scale" : "k_scale");
    const char which = name[strlen(name) - strlen("k_scale")];

    if (snprintf(renamed, sizeof(fp4_name), "%.*s%s", (int)kept, name, layout->cache_scale_name) >=
        (int)sizeof(fp4_name))
        return false;
    for (char *mark = strchr(renamed + kept, '?'); mark; mark = strchr(mark, '?'))
        *mark = which;
    return true;
}
