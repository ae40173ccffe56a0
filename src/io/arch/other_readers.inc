/*
 * What vLLM 0.36 and mlx-lm 0.32 need beyond transformers' facts, as read in their model classes.
 * A model type may be in several rows.
 */
{"jamba mamba falcon_mamba rwkv t5 mt5 jetmoe", .quirks = FP4_NOT_IN_VLLM},
{"gpt_oss inkling*", .quirks = FP4_INTERLEAVES_GATES | FP4_VLLM_NEEDS_FLOAT_HEAD},
{"qwen3_next phimoe falcon_h1 bloom opt zamba2 step3_text zaya dory alice_ai exaone_moe "
 "qwen3_omni_moe deepseek_v4* mistral_large4*",
 .quirks = FP4_VLLM_NEEDS_FLOAT_HEAD},
{"falcon_h1 whisper bert roberta xlm-roberta", .quirks = FP4_VLLM_MISSES_TARGETS},
{"paligemma", .quirks = FP4_VLLM_DROPS_PREFIX},
{"bloom", .quirks = FP4_VLLM_LACKS_NVFP4},
{"llama4*", .quirks = FP4_VLLM_PERMUTES_QUERIES},
{"qwen3_vl_moe* inkling* step3p7", .quirks = FP4_CONVERTS_STACKS},

/* vLLM builds these in floats, or without the names by which a config could call them packed. */
{"inkling*", .floats = "attn.wk_dv attn.wo_ud attn.wq_du attn.wr_du attn.wv_dv *shared_experts*"},
{"deepseek_v4*", .floats = "*compressor*"},
{"mistral_large4*", .floats = "*wkv_a_with_mqa *wkv_b"},
{"kimi_k3* alice_ai", .floats = "*_res_proj"},
{"hy_v4*", .floats = "*linear_gate"},
{"deepseek", .floats = "self_attn.*"},
{"minicpm3", .floats = "self_attn.q_a_proj"},

{"granitemoehybrid zamba2",
 .renames = "mamba.in_proj>mixer.in_proj mamba.out_proj>mixer.out_proj",
 .quirks = FP4_VLLM_RENAMES},
{"minimax_m2 phimoe",
 .renames = "block_sparse_moe.experts>mlp.experts block_sparse_moe.gate>mlp.router",
 .quirks = FP4_VLLM_RENAMES},
{"gpt_neox", .renames = "embed_out>lm_head", .quirks = FP4_VLLM_RENAMES},

/* vLLM permutes the rows of wq and wk only if they are floats, and knows Hugging Face's names. */
{MISTRAL_TYPE,
 .floats = "attention.wq attention.wk attention.wv",
 .renames = "attention.wq>self_attn.q_proj attention.wk>self_attn.k_proj "
            "attention.wv>self_attn.v_proj attention.wo>self_attn.o_proj "
            "feed_forward.w1>mlp.gate_proj feed_forward.w2>mlp.down_proj "
            "feed_forward.w3>mlp.up_proj output>lm_head",
 .quirks = FP4_NOT_IN_TRANSFORMERS | FP4_VLLM_RENAMES},

{"nemotron_h*", .mlx_experts = "switch_fc"},
{"gemma4*", .mlx_experts = "switch_glu"},
{"llama4* afmoe dots1 Klear", .mlx_experts = "stacked_modules"},
