#include "io/output/needed.h"

#include "io/util/names.h"

/* These are the names that transformers, sentence-transformers, diffusers and vLLM ask for. */
#define CONFIGS                                                                                    \
    "config.json hf_quant_config.json generation_config.json preprocessor_config.json "            \
    "processor_config.json video_preprocessor_config.json audio_tokenizer_config.json "            \
    "params.json modules.json config_sentence_transformers.json sentence_bert_config.json "        \
    "model_index.json scheduler_config.json spk_dict.pt"
#define TOKENIZERS                                                                                 \
    "tokenizer.json tokenizer.model tokenizer.model.v* tokenizer_config.json "                     \
    "special_tokens_map.json added_tokens.json vocab.json vocab.txt merges.txt spiece.model "      \
    "sentencepiece.model sentencepiece.bpe.model spm.model spm_char.model source.spm target.spm "  \
    "bpe.codes dict.txt normalizer.json entity_vocab.json target_vocab.json vocab-src.json "       \
    "vocab-tgt.json emoji.json byte_maps.json word_shape.json word_pronunciation.json "            \
    "prophetnet.tokenizer *.tiktoken tiktoken.model tekken.json chat_template.jinja "              \
    "chat_template.json"
#define TEMPLATE_FOLDER "additional_chat_templates"
#define DOCUMENTS                                                                                  \
    "README README.md LICENSE LICENSE.txt LICENSE.md LICENSE-* LICENSE_* LICENCE MODEL_LICENSE "   \
    "NOTICE NOTICE.txt NOTICE.md Notice.txt USE_POLICY.md .gitattributes"
#define SUBMODEL_WEIGHTS                                                                           \
    "model.safetensors model.safetensors.index.json model-0* pytorch_model.bin "                   \
    "diffusion_pytorch_model.safetensors diffusion_pytorch_model.safetensors.index.json "          \
    "diffusion_pytorch_model-0* *.jinja"

bool fp4_is_loaded_by_name(const char *name, bool is_in_submodel)
{
    return fp4_matches_any(name, CONFIGS " " TOKENIZERS " " TEMPLATE_FOLDER " " DOCUMENTS) ||
           (is_in_submodel && fp4_matches_any(name, SUBMODEL_WEIGHTS));
}

bool fp4_can_refer(const char *name)
{
    return fp4_matches_any(name, "*config.json modules.json model_index.json *.py");
}

/* Whether the text holds `before`, `length` bytes of `name`, and then one of the bytes `after`. */
static bool mentions(const fp4_mapping *text, const char *before, const char *name, size_t length,
                     const char *after)
{
    const uint8_t *end = text->bytes + text->size;
    char phrase[NAME_MAX + 32];
    const size_t size =
        (size_t)snprintf(phrase, sizeof phrase, "%s%.*s", before, (int)length, name);

    for (const uint8_t *at = text->bytes; (at = memmem(at, (size_t)(end - at), phrase, size)); at++)
        if (at + size == end || strchr(after, at[size]))
            return true;
    return false;
}

static bool quotes(const fp4_mapping *text, const char *name)
{
    return mentions(text, "\"", name, strlen(name), "\"") ||
           mentions(text, "'", name, strlen(name), "'");
}

static bool imports(const fp4_mapping *code, const char *module, size_t length)
{
    return mentions(code, "from .", module, length, " .") ||
           mentions(code, "from . import ", module, length, " ,\r\n");
}

bool fp4_refers_to(const char *referrer, const fp4_mapping *text, const char *name, bool is_folder)
{
    const bool is_code = fp4_ends_with(name, ".py");
    const size_t stem = strlen(name) - (is_code ? strlen(".py") : 0);

    if (name[0] == '.')
        return false;
    if (!fp4_ends_with(referrer, ".py")) {
        /* A config's auto_map names a class as "MODULE.Class". */
        if (is_code)
            return mentions(text, "\"", name, stem, ".");
        return is_folder && !fp4_ends_with(referrer, "config.json") && quotes(text, name);
    }
    if (is_code)
        return imports(text, name, stem);
    /* A tokenizer's code names its vocabulary. */
    return !is_folder && strstr(referrer, "tokeniz") && quotes(text, name);
}
