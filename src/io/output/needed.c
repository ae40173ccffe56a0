#include "io/output/needed.h"

#include "io/util/names.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stddef.h>

/* These are the names that transformers, sentence-transformers, diffusers and vLLM ask for. */
#define CONFIGS                                                                                    \
    "config.json hf_quant_config.json generation_config.json preprocessor_config.json "            \
    "processor_config.json video_preprocessor_config.json audio_tokenizer_config.json "            \
    "params.json modules.json config_sentence_transformers.json sentence_bert_config.json "        \
    "model_index.json scheduler_config.json spk_dict.pt"
#define TOKENIZERS                                                                                 \
    "tokenizer.json tokenizer.model tokenizer_config.json "                                        \
    "special_tokens_map.json added_tokens.json vocab.json vocab.txt merges.txt spiece.model "      \
    "sentencepiece.model sentencepiece.bpe.model spm.model spm_char.model source.spm target.spm "  \
    "bpe.codes dict.txt normalizer.json entity_vocab.json target_vocab.json vocab-src.json "       \
    "vocab-tgt.json emoji.json byte_maps.json word_shape.json word_pronunciation.json "            \
    "prophetnet.tokenizer *.tiktoken tiktoken.model tekken.json chat_template.jinja "              \
    "chat_template.json"
#define TEMPLATE_FOLDER "additional_chat_templates"
#define SUBMODEL_FILES                                                                             \
    "model.safetensors model.safetensors.index.json pytorch_model.bin "                            \
    "diffusion_pytorch_model.safetensors diffusion_pytorch_model.safetensors.index.json *.jinja"

/* These are in lower case, and without the ending of a text file. */
#define DOCUMENTS "readme copying copying.lesser notice model_license use_policy .gitattributes"
#define LICENCE_ENDINGS                                                                            \
    "-model _model -code _code -weights _weights -agreement _agreement -apache -mit"

static bool is_document(const char *name)
{
    char stem[NAME_MAX + 1] = "";

    for (size_t i = 0; name[i] && i < NAME_MAX; i++)
        stem[i] = (char)(name[i] >= 'A' && name[i] <= 'Z' ? name[i] - 'A' + 'a' : name[i]);
    if (fp4_matches_any(stem, "*.md *.txt *.rst"))
        *strrchr(stem, '.') = '\0';
    if (!fp4_matches_any(stem, "license* licence*"))
        return fp4_matches_any(stem, DOCUMENTS);

    const char *ending = stem + strlen("license");
    return !*ending || fp4_matches_any(ending, LICENCE_ENDINGS);
}

/* Mistral numbers its tokenizers, as in tokenizer.model.v3 and tokenizer.model.v7m1. */
static bool is_numbered_tokenizer(const char *name)
{
    const char *start = "tokenizer.model.v";

    return fp4_starts_with(name, start) &&
           !name[strlen(start) + strspn(name + strlen(start), "0123456789m")];
}

static bool is_submodel_file(const char *name)
{
    return fp4_matches_any(name, SUBMODEL_FILES) ||
           fnmatch("model-0*-of-0*[0-9].safetensors", name, 0) == 0 ||
           fnmatch("diffusion_pytorch_model-0*-of-0*[0-9].safetensors", name, 0) == 0;
}

bool fp4_is_loaded_by_name(const char *name, bool is_in_submodel)
{
    return fp4_matches_any(name, CONFIGS " " TOKENIZERS " " TEMPLATE_FOLDER) || is_document(name) ||
           is_numbered_tokenizer(name) || (is_in_submodel && is_submodel_file(name));
}

bool fp4_can_refer(const char *name)
{
    return fp4_matches_any(name, "*config.json modules.json model_index.json *.py");
}

/* JSON and Python are alike enough for one reader. Any other token's kind is its own character. */
enum {
    END = 256,
    WORD,
    STRING
};

typedef struct reader {
    const uint8_t *at;
    const uint8_t *end;
    fp4_reference_visit *visit;
    void *context;
    int kind;        /* of the current token */
    char text[1024]; /* of a word or a string; empty if it is longer */
} reader;

static bool is_in_word(uint8_t byte)
{
    return isalnum(byte) || byte == '_' || byte == '.' || byte > 0x7F;
}

/* A line break is a token, unless a backslash precedes it. */
static void skip_space_and_comments(reader *r)
{
    for (bool is_comment = false, is_continued = false; r->at < r->end; r->at++) {
        if (*r->at == '\n' ? !is_continued : !is_comment && !strchr(" \t\r\\#", *r->at))
            return;
        is_comment |= *r->at == '#';
        is_continued = !is_comment && (*r->at == '\\' || (is_continued && *r->at == '\r'));
    }
}

/*
 * A string ends with its line, so a docstring is read as code. That is how transformers reads it.
 */
static void advance(reader *r)
{
    skip_space_and_comments(r);
    r->kind = r->at < r->end ? *r->at++ : END;
    r->text[0] = '\0';

    const int first = r->kind;
    const uint8_t *start = r->at;
    if (first == '"' || first == '\'') {
        while (r->at < r->end && *r->at != first && *r->at != '\n')
            r->at += *r->at == '\\' && r->at + 1 < r->end ? 2 : 1;
        r->kind = STRING;
    } else if (first != END && is_in_word((uint8_t)first)) {
        for (start--; r->at < r->end && is_in_word(*r->at);)
            r->at++;
        r->kind = WORD;
    }
    if (r->at - start < (ptrdiff_t)sizeof r->text)
        snprintf(r->text, sizeof r->text, "%.*s", (int)(r->at - start), (const char *)start);
    r->at += r->kind == STRING && r->at < r->end && *r->at == first;
}

static bool is_word(const reader *r, const char *words)
{
    return r->kind == WORD && fp4_matches_any(r->text, words);
}

static bool is_key(reader *r)
{
    skip_space_and_comments(r);
    return r->kind == STRING && r->at < r->end && *r->at == ':';
}

/* Reports a module such as "..sub.c", or the member of it that `member` names, as "../sub/c". */
static fp4_status report_module(const reader *r, const char *module, const char *member)
{
    const size_t dots = strspn(module, ".");
    char path[5 * sizeof r->text];
    size_t length = 0;

    for (size_t level = 1; level < dots; level++)
        length += (size_t)snprintf(path + length, sizeof path - length, "../");
    snprintf(path + length, sizeof path - length, "%s/%s", module + dots, member);
    for (char *dot = path + length; (dot = strchr(dot, '.'));)
        *dot = '/';
    return r->visit(r->context, path, FP4_NAMES_MODULE);
}

static fp4_status report_string(reader *r, fp4_reference kind)
{
    char *dot = strrchr(r->text, '.');

    if (kind != FP4_NAMES_MODULE)
        return r->visit(r->context, r->text, kind);
    if (!dot)
        return FP4_OK;
    /* A config names a class as "MODULE.Class". */
    *dot = '\0';
    return report_module(r, r->text, "");
}

/* Reports the strings of the value that follows, apart from its keys. */
static fp4_status read_value(reader *r, fp4_reference kind)
{
    int depth = 0;

    do {
        advance(r);
        depth += (r->kind == '{' || r->kind == '[' || r->kind == '(') -
                 (r->kind == '}' || r->kind == ']' || r->kind == ')');
        if (r->kind == STRING && !is_key(r))
            FP4_TRY(report_string(r, kind));
    } while (r->kind != END && (depth > 0 || r->kind == '\n' || is_word(r, "dict")));
    return FP4_OK;
}

/* Reads what follows "from" in a relative import. Any imported name may be a module itself. */
static fp4_status read_import(reader *r)
{
    char module[sizeof r->text];
    bool is_bracketed = false;

    advance(r);
    if (!is_word(r, ".*"))
        return FP4_OK;
    memcpy(module, r->text, sizeof module);
    advance(r);
    if (!is_word(r, "import"))
        return FP4_OK;
    FP4_TRY(report_module(r, module, ""));
    do {
        advance(r);
        is_bracketed |= r->kind == '(';
        if (is_word(r, "as"))
            advance(r);
        else if (r->kind == WORD)
            FP4_TRY(report_module(r, module, r->text));
    } while (r->kind == WORD || r->kind == ',' || r->kind == '(' ||
             (is_bracketed && r->kind == '\n'));
    return FP4_OK;
}

/* A tokenizer lists its vocabulary in a dictionary, which may have a type before its "=". */
static fp4_status read_vocabulary(reader *r)
{
    advance(r);
    if (r->kind == ':')
        while (r->kind != '=' && r->kind != '\n' && r->kind != END)
            advance(r);
    return r->kind == '=' ? read_value(r, FP4_NAMES_FILE) : FP4_OK;
}

static fp4_status read_member(reader *r, const char *referrer)
{
    static const struct {
        const char *referrer;
        const char *keys;
        fp4_reference kind;
    } members[] = {
        {"*config.json", "auto_map custom_pipelines", FP4_NAMES_MODULE},
        {"tokenizer_config.json", "fast_tokenizer_files", FP4_NAMES_FILE},
        {"modules.json", "type", FP4_NAMES_MODULE},
        {"modules.json", "path", FP4_NAMES_SUBMODEL},
    };

    if (strcmp(referrer, "model_index.json") == 0)
        return report_string(r, FP4_NAMES_SUBMODEL);
    for (size_t i = 0; i < sizeof members / sizeof *members; i++) {
        if (fp4_matches_any(referrer, members[i].referrer) &&
            fp4_matches_any(r->text, members[i].keys)) {
            advance(r);
            return read_value(r, members[i].kind);
        }
    }
    return FP4_OK;
}

fp4_status fp4_visit_references(const char *referrer, const fp4_mapping *text,
                                fp4_reference_visit *visit, void *context)
{
    reader r = {text->bytes, text->bytes + text->size, visit, .context = context};

    /* A byte-order mark would become part of the first word. */
    if (text->size >= 3 && memcmp(r.at, "\xEF\xBB\xBF", 3) == 0)
        r.at += 3;
    for (advance(&r); r.kind != END; advance(&r)) {
        if (is_word(&r, "from"))
            FP4_TRY(read_import(&r));
        else if (is_word(&r, "*VOCAB_FILES_NAMES *vocab_files_names"))
            FP4_TRY(read_vocabulary(&r));
        else if (is_key(&r))
            FP4_TRY(read_member(&r, referrer));
    }
    return FP4_OK;
}
