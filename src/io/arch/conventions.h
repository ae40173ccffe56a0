/*
 * What the names in a Hugging Face checkpoint usually mean. These decide for a family that is newer
 * than the tables, and the tables list only what departs from them. Each is a list of words for
 * fp4_matches_any(). generate_transformers.py reads this file too.
 */
#ifndef FP4_IO_ARCH_CONVENTIONS_H
#define FP4_IO_ARCH_CONVENTIONS_H

/* The last part of a linear layer's name, within a numbered layer. */
#define FP4_LINEAR_NAMES                                                                           \
    "*_proj in_proj_* kv_a_proj_with_mqa wq wk wv wo wqkv Wqkv wq_a wq_b wkv wkv_b "               \
    "wkv_a_with_mqa wo_b w1 w2 w3 fc1 fc2 query key value query_key_value dense dense_h_to_4h "    \
    "dense_4h_to_h c_attn c_fc W_pack qkv to_q to_k to_v to_qkv to_add_out linear_fc1 linear_fc2"

/* Linear layers that some reader builds in floats, or whose weights it reads for itself. */
#define FP4_FLOAT_LINEAR_NAMES "eh_proj dt_proj weights_proj"

/* The last part of a name, unless it is a number; then the part before that. */
#define FP4_EMBEDDING_NAMES                                                                        \
    "*embed* *embd* emb *_emb wte wpe shared token_types relative_attention_bias attn_rel_b"
#define FP4_HEAD_NAMES                                                                             \
    "lm_head lm_heads *_lm_head head embed_out unembed unembedding output_layer score classifier " \
    "qa_outputs"
#define FP4_ROUTER_NAMES "gate wg *expert_gate *gate_inp* *router*"
#define FP4_NORM_NAMES   "*norm* ln ln_* *conv*"

/* A whole module's name. */
#define FP4_HEAD_MODULES "output proj_out cls cls.output *predictions.decoder *lm_head.decoder"

/* Any part of a name. */
#define FP4_TOWER_NAMES                                                                            \
    "*vision* *visual* vit *_vit vpm apm *audio* *image* *video* *speech* *sound* *projector* "    \
    "*merger* *connector* *resampler* perceiver qformer aligner mlp1 vqmodel talker token2wav "    \
    "code2wav tts sam_model qwen2_model"
#define FP4_DRAFT_NAMES                                                                            \
    "mtp* *_mtp nextn* draft draft_* drafter multi_token_pred* shared_head medusa_head"
#define FP4_INDEXER_NAMES "indexer* *_indexer index_* idx"
#define FP4_ADAPTER_NAMES "lora_A lora_B lora_a lora_b"
#define FP4_STATISTIC_NAMES                                                                        \
    "hessian input_amax in_sum2 exp_avg exp_avg_sq momentum_buffer ema *_ema"
#define FP4_LANGUAGE_NAMES "language_model text_model llm"

/* Readers move a model's parts in and out of these, so they are ignored at the start of a name. */
#define FP4_WRAPPER_NAMES "model language_model"

/* Token embeddings that lie beside their stack of layers. This is an array's elements. */
#define FP4_TOKEN_TABLES                                                                           \
    "embed_tokens", "embed_tokens.0", "tok_embeddings", "word_embeddings", "embed_in", "wte"

/* Keys of a config. */
#define FP4_LANGUAGE_KEYS "text_config llm_config language_config"
#define FP4_TIE_KEYS      "tie_word_embeddings tied_embeddings"

/* The keys on the way to the language model's settings, and how many such levels are rewritten. */
#define FP4_NESTING_KEYS FP4_LANGUAGE_KEYS " thinker_config"
#define FP4_MAX_NESTING  2

/* Words of a key at any depth, between its underscores. Some count only for an object. */
#define FP4_SUBMODEL_WORDS "image img video " FP4_MODALITY_WORDS
#define FP4_MODALITY_WORDS "vision* visual* vit siglip* audio* speech sound whisper"
#define FP4_DRAFT_WORDS    "mtp nextn draft"

/* In GGUF: the last part of a linear layer's name, if the architecture multiplies by it at all. */
#define FP4_GGUF_LINEAR_NAMES                                                                      \
    "attn_* cross_attn_* ffn_* ssm_in ssm_out ssm_x ssm_dt ssm_alpha ssm_beta *_proj *_mix_key "   \
    "*_mix_value *_mix_receptance *_mix_gate *_mix_output"
#define FP4_GGUF_DELICATE_NAMES "attn_rel* attn_res_* attn_sink* *_lora_* per_layer_model_proj"
#define FP4_GGUF_TOWER_WEIGHTS  "v.* a.* mm.*"
#define FP4_GGUF_OTHER_OPERANDS "ffn_down_exps ffn_gate_up_exps token_embd"

#endif
