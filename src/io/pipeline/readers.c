/* What the programs that read each layout can take. */
#include "io/pipeline/plan.h"

#include "io/util/names.h"

/* llama.cpp refuses a file that has a tensor scale for any weight but these. */
#define SCALED_IN_LLAMA_CPP                                                                        \
    "attn_q attn_k attn_v attn_qkv attn_output attn_gate ffn_gate ffn_up ffn_down "                \
    "ffn_gate_shexp ffn_up_shexp ffn_down_shexp ffn_gate_exps ffn_up_exps ffn_down_exps "          \
    "ffn_gate_up_exps ssm_in ssm_out ssm_alpha ssm_beta"

bool fp4_reader_applies_scale(const fp4_plan *plan, const fp4_entry *entry)
{
    char leaf[sizeof "ffn_gate_up_exps."] = "";

    if (plan->layout != FP4_LAYOUT_GGUF)
        return plan->layout != FP4_LAYOUT_MLX;
    if (!strstr(entry->name, "blk."))
        return entry->role != FP4_ROLE_EMBEDDING;
    sscanf(entry->name, "blk.%*[0-9].%17[^.]", leaf);
    return fp4_matches_any(leaf, SCALED_IN_LLAMA_CPP);
}

fp4_status fp4_plan_check_layout(const fp4_plan *plan)
{
    const fp4_model *model = plan->model;
    const bool is_gguf = model->store.files->container == FP4_GGUF;

    if (!fp4_layout_name(plan->layout))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "unknown layout");
    if (is_gguf && plan->layout != FP4_LAYOUT_GGUF)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s is GGUF, so the output must be too, not %s", model->path,
                        fp4_layout_name(plan->layout));
    if (!is_gguf && plan->layout == FP4_LAYOUT_GGUF)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s is not GGUF; make it so with llama.cpp's convert_hf_to_gguf.py, which "
                        "knows each architecture and tokenizer",
                        model->path);
    return FP4_OK;
}

const char *fp4_plan_misfit(const fp4_plan *plan, const fp4_entry *entry, fp4_format format)
{
    size_t bytes;

    if (entry->cols % fp4_stored_unit(format) != 0)
        return "its input size is not a whole number of blocks";
    if (fp4_format_describe(format)->has_row_scales && entry->cols > FP4_REGION_VALUES)
        return "its rows are too long to scale one by one";
    if (plan->layout == FP4_LAYOUT_GGUF &&
        fp4_export_size(&bytes, FP4_PACKING_GGML, format, 1, entry->cols) != FP4_OK)
        return "GGUF's NVFP4 needs an input size that is a multiple of 64";
    if (entry->rank > 2 && fp4_is_vllm_layout(plan->layout))
        return "stacked experts go only into the gpt-oss, mlx and libfp4 layouts";
    return NULL;
}

/* As the start of a sentence that ends in the weight's name; NULL if there is none. */
static const char *trouble_in_transformers(const fp4_plan *plan, const fp4_job *job)
{
    const fp4_entry *entry = &job->item->entry;

    if (job->rotation.points)
        return "transformers cannot load rotated weights such as";
    if (!job->format || entry->rank > 2 || plan->layout == FP4_LAYOUT_LIBFP4)
        return NULL;
    if (plan->layout == FP4_LAYOUT_GPT_OSS)
        return "transformers reads the gpt-oss layout only for that model's experts, not for";
    if (entry->is_transposed)
        return "transformers cannot load quantized Conv1D layers such as";
    if (plan->layout != FP4_LAYOUT_COMPRESSED_TENSORS)
        return NULL;
    if (entry->role == FP4_ROLE_EMBEDDING)
        return "transformers cannot run a quantized embedding such as";
    if (job->format == FP4_NVFP4 && strstr(entry->name, ".experts."))
        return "transformers 5.21 gives wrong results, as it ignores the tensor scales of NVFP4 "
               "experts such as";
    return NULL;
}

void fp4_plan_warn_of_readers(const fp4_plan *plan)
{
    for (const fp4_job *job = plan->jobs; job < plan->jobs + plan->count; job++) {
        const char *trouble = trouble_in_transformers(plan, job);

        if (trouble) {
            fp4_plan_note(plan, "%s %s; dequantize the model for it", trouble, job->name);
            return;
        }
    }
}
