/* Written by generate_transformers.py from transformers 5.27.1. Do not edit. */
{"afmoe axk1 beam cohere2_moe deepseek_ocr2 deepseek_ocr2_text deepseek_v2 deepseek_v3 "
 "deepseek_v32 dots1 dots3_note_text ernie4_5_moe exaone_moe flex_olmo flint glm4_moe "
 "glm4_moe_lite glm4v_moe glm4v_moe_text glm_moe_dsa hunyuan_v1_moe jamba kolibri1 kolibri1_1 "
 "lfm2_moe longcat_flash mellum mimo_v2_flash minimax_m2 mixtral olmoe phimoe qwen2_moe "
 "qwen3_5_moe qwen3_5_moe_text qwen3_moe qwen3_next qwen3_omni_moe_thinker sarvam_mla solar_open",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true},
{"albert",
 .linears = "albert_layers.#.ffn albert_layers.#.ffn_output",
 .renames = "^encoder.albert_layer_groups>albert.encoder.albert_layer_groups"},
{"apertus apertus1p5 apertus1p5_text arcee audioflamingo3 aya_vision bamba bart bitnet "
 "blenderbot blenderbot-small blip blip-2 blip_text_model chameleon cohere cohere2 "
 "cohere2_vision cohere_compass cohere_compass_text cwm deepseek_vl deepseek_vl_hybrid dia "
 "dia_decoder diffllama doge encoder-decoder ernie4_5 eurobert exaone4 exaone4_5 falcon_h1 "
 "fast_vlm florence2 fsmt fun_asr_nano fuyu gemma gemma2 gemma3 gemma3_text gemma4_unified "
 "gemma4_unified_assistant gemma4_unified_text glm glm4 glm46v glm4v glm4v_text glm_ocr "
 "glm_ocr_text glmasr glmga got_ocr2 granite granite4_vision granite4_vision_text "
 "granite_docling granite_docling_text granite_swa helium hunyuan_v1_dense hunyuan_vl "
 "hunyuan_vl_text hyperclovax hyperclovax_vision_v2 idefics idefics2 idefics3 instructblip "
 "instructblipvideo internlm3 internvl iquestcoder jais2 janus jetmoe kosmos-2.5 "
 "kosmos_2_5_text_model lfm2 lfm2_vl lighton_ocr llama llava llava_next llava_next_video "
 "llava_onevision llava_onevision1_5 m2m_100 marian mbart minicpm3 minicpm_ocr minicpmv4_6 "
 "minicpmv4_7 ministral ministral3 mistral mistral3 mllama mllama_text_model moonshine "
 "moonshine_streaming moss_transcribe_diarize muse_glimmer muse_glimmer_text musicflamingo "
 "musicgen musicgen_decoder musicgen_melody musicgen_melody_decoder mvp nemotron olmo olmo2 "
 "olmo3 omniasr opt ovis2 paddleocr_vl paddleocr_vl_text paligemma pegasus pegasus_x perceiver "
 "perception_lm persimmon phi phi3 phi4_multimodal plbart pp_chart2table qwen2 "
 "qwen2_5_omni_thinker qwen2_5_vl qwen2_5_vl_text qwen2_audio qwen2_vl qwen2_vl_text qwen3 "
 "qwen3_5 qwen3_5_text qwen3_asr qwen3_vl qwen3_vl_text qwen4 qwen4_text seamless_m4t "
 "seamless_m4t_v2 seed_oss smollm3 smolvlm speech_to_text speecht5 stablelm starcoder2 "
 "t5_gemma_module t5gemma trocr ultravbert vaultgemma vibevoice_asr video_llama_3 video_llava "
 "vipllava voxtral voxtral_realtime voxtral_realtime_text whisper xglm youtu"},
{"aria aria_text",
 .floats = "mlp.experts.fc1 mlp.experts.fc2",
 .has_expert_stacks = true,
 .stacks_are_transposed = true},
{"axk2",
 .renames = "self_attn.q_b_proj>self_attn.q_gate_proj",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true},
{"bailing_hybrid",
 .renames = "attention.b_proj>self_attn.b_proj attention.dense>self_attn.o_proj "
            "attention.f_proj>self_attn.forget_gate.f_proj attention.g_proj>self_attn.g_proj "
            "attention.k_proj>self_attn.k_proj "
            "attention.kv_a_proj_with_mqa>self_attn.kv_a_proj_with_mqa "
            "attention.kv_b_proj>self_attn.kv_b_proj attention.q_a_proj>self_attn.q_a_proj "
            "attention.q_b_proj>self_attn.q_b_proj attention.q_proj>self_attn.q_proj "
            "attention.v_proj>self_attn.v_proj",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true,
 .takes_no_packed_weights = true},
{"bert bert-generation big_bird megatron-bert",
 .renames = "^encoder.layer>bert.encoder.layer"},
{"bigbird_pegasus",
 .linears = "self_attn.output"},
{"biogpt",
 .renames = "^layers>biogpt.layers"},
{"bloom gpt_neo",
 .renames = "^h>transformer.h"},
{"blt kosmos-2 kosmos_2_text_model nanochat neomme",
 .reads_weights_at_init = true},
{"camembert roberta xlm-roberta xlm-roberta-xl",
 .renames = "^encoder.layer>roberta.encoder.layer"},
{"canary canary_decoder",
 .linears = "feed_forward1.linear1 feed_forward1.linear2 feed_forward2.linear1 "
            "feed_forward2.linear2"},
{"codegen gptj",
 .linears = "mlp.fc_in mlp.fc_out",
 .renames = "^h>transformer.h"},
{"cohere_asr",
 .linears = "feed_forward1.linear1 feed_forward1.linear2 feed_forward2.linear1 "
            "feed_forward2.linear2 first_sub_layer.key_net first_sub_layer.out_projection "
            "first_sub_layer.query_net first_sub_layer.value_net second_sub_layer.key_net "
            "second_sub_layer.out_projection second_sub_layer.query_net "
            "second_sub_layer.value_net self_attn.linear_k self_attn.linear_out "
            "self_attn.linear_pos self_attn.linear_q self_attn.linear_v third_sub_layer.dense_in "
            "third_sub_layer.dense_out",
 .renames = "^transf_decoder._decoder.layers>decoder.layers "
            "first_sub_layer.key_net>self_attn.k_proj "
            "first_sub_layer.out_projection>self_attn.o_proj "
            "first_sub_layer.query_net>self_attn.q_proj "
            "first_sub_layer.value_net>self_attn.v_proj "
            "second_sub_layer.key_net>encoder_attn.k_proj "
            "second_sub_layer.out_projection>encoder_attn.o_proj "
            "second_sub_layer.query_net>encoder_attn.q_proj "
            "second_sub_layer.value_net>encoder_attn.v_proj self_attn.linear_k>self_attn.k_proj "
            "self_attn.linear_out>self_attn.o_proj "
            "self_attn.linear_pos>self_attn.relative_k_proj self_attn.linear_q>self_attn.q_proj "
            "self_attn.linear_v>self_attn.v_proj third_sub_layer.dense_in>mlp.fc1 "
            "third_sub_layer.dense_out>mlp.fc2"},
{"cohere_asr_v2 cohere_asr_v2_decoder",
 .linears = "self_attn.linear_k self_attn.linear_out self_attn.linear_q self_attn.linear_v",
 .renames = "^transf_decoder._decoder.layers>decoder.layers "
            "cross_attention.k_proj>encoder_attn.k_proj "
            "cross_attention.o_proj>encoder_attn.o_proj "
            "cross_attention.q_proj>encoder_attn.q_proj "
            "cross_attention.v_proj>encoder_attn.v_proj ffn.down_proj>mlp.down_proj "
            "ffn.gate_proj>mlp.gate_proj ffn.up_proj>mlp.up_proj "
            "self_attention.k_proj>self_attn.k_proj self_attention.o_proj>self_attn.o_proj "
            "self_attention.q_proj>self_attn.q_proj self_attention.v_proj>self_attn.v_proj "
            "self_attn.linear_k>self_attn.k_proj self_attn.linear_out>self_attn.o_proj "
            "self_attn.linear_q>self_attn.q_proj self_attn.linear_v>self_attn.v_proj"},
{"convbert",
 .linears = "attention.self.conv_kernel_layer attention.self.conv_out_layer",
 .renames = "^encoder.layer>convbert.encoder.layer"},
{"cosmos3_edge cosmos3_edge_text",
 .linears = "self_attn.to_out",
 .renames = "mlp.down_proj>mlp.fc2 mlp.up_proj>mlp.fc1 self_attn.to_k>self_attn.k_proj "
            "self_attn.to_out>self_attn.o_proj self_attn.to_q>self_attn.q_proj "
            "self_attn.to_v>self_attn.v_proj"},
{"cosmos3_omni",
 .linears = "self_attn.to_out",
 .floats = "attn.qkv mlp.linear_fc1 mlp.linear_fc2",
 .renames = "self_attn.to_k>self_attn.k_proj self_attn.to_out>self_attn.o_proj "
            "self_attn.to_q>self_attn.q_proj self_attn.to_v>self_attn.v_proj"},
{"cpmant",
 .linears = "ffn.ffn.w_in.w_0 ffn.ffn.w_in.w_1 ffn.ffn.w_out "
            "self_att.self_attention.attention_out self_att.self_attention.project_k "
            "self_att.self_attention.project_q self_att.self_attention.project_v",
 .renames = "^encoder.layers>cpmant.encoder.layers"},
{"ctrl",
 .linears = "ffn.# multi_head_attention.Wk multi_head_attention.Wq multi_head_attention.Wv",
 .renames = "^h>transformer.h"},
{"data2vec-text",
 .renames = "^encoder.layer>data2vec_text.encoder.layer"},
{"dbrx",
 .floats = "ffn.experts.mlp.w1 ffn.experts.mlp.w2",
 .renames = "^blocks>transformer.blocks"},
{"deberta deberta-v2",
 .renames = "^encoder.layer>deberta.encoder.layer"},
{"deepseek_v4",
 .floats = "attn.compressor.wkv",
 .renames = "attn.wkv>self_attn.kv_proj attn.wo_b>self_attn.o_b_proj "
            "attn.wq_a>self_attn.q_a_proj attn.wq_b>self_attn.q_b_proj "
            "ffn.shared_experts.w1>mlp.shared_experts.gate_proj "
            "ffn.shared_experts.w2>mlp.shared_experts.down_proj "
            "ffn.shared_experts.w3>mlp.shared_experts.up_proj",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true},
{"diffusion_gemma diffusion_gemma_text",
 .floats = "mlp.down_proj mlp.gate_proj mlp.up_proj self_attn.k_proj self_attn.o_proj "
           "self_attn.q_proj self_attn.v_proj",
 .has_expert_stacks = true},
{"distilbert",
 .linears = "attention.k_lin attention.out_lin attention.q_lin attention.v_lin ffn.lin1 ffn.lin2",
 .renames = "^transformer.layer>distilbert.transformer.layer"},
{"dory",
 .floats = "mixer.down_proj mixer.g_proj mixer.gate_proj mixer.k_proj mixer.o_proj mixer.q_proj "
           "mixer.up_proj mixer.v_proj",
 .renames = "^backbone.layers>layers self_attn.g_proj>self_attn.gate_proj"},
{"dots3_note ernie4_5_vl_moe ernie4_5_vl_moe_text qwen4_exp qwen4_exp_text qwen4_moe "
 "qwen4_moe_text unlimited_ocr unlimited_ocr_text",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true,
 .takes_no_packed_weights = true},
{"electra",
 .renames = "^encoder.layer>electra.encoder.layer"},
{"emu3 emu3_text_model",
 .renames = "^text_model.model.layers>text_model.layers"},
{"ergo",
 .linears = "feed_forward.down feed_forward.up",
 .floats = "feed_forward.shared_down_proj feed_forward.shared_up_proj",
 .renames = "attention.wo>self_attn.o_proj attention.wqkv>self_attn.qkv_proj "
            "feed_forward.down>mlp.down_proj feed_forward.up>mlp.up_proj"},
{"ernie",
 .renames = "^encoder.layer>ernie.encoder.layer"},
{"esm",
 .renames = "^encoder.layer>esm.encoder.layer"},
{"esmc",
 .renames = "^layers>esmc.layers"},
{"evolla",
 .linears = "adapter.key_protein adapter.value_protein"},
{"exaone",
 .linears = "mlp.c_fc_0 mlp.c_fc_1",
 .renames = "^transformer.h>layers attn.attention.k_proj>self_attn.k_proj "
            "attn.attention.out_proj>self_attn.o_proj attn.attention.q_proj>self_attn.q_proj "
            "attn.attention.v_proj>self_attn.v_proj mlp.c_fc_0>mlp.gate_proj "
            "mlp.c_fc_1>mlp.up_proj mlp.c_proj>mlp.down_proj"},
{"falcon gpt_bigcode",
 .renames = "^h>transformer.h",
 .reads_weights_at_init = true},
{"falcon_mamba mamba mamba2",
 .renames = "^layers>backbone.layers",
 .reads_weights_at_init = true},
{"flaubert xlm",
 .linears = "k_lin lin1 lin2 out_lin q_lin v_lin",
 .renames = "^attentions>transformer.attentions ^ffns>transformer.ffns"},
{"fnet",
 .renames = "^encoder.layer>fnet.encoder.layer"},
{"funnel",
 .linears = "#.attention.k_head #.attention.q_head #.attention.v_head #.ffn.linear_1 "
            "#.ffn.linear_2 attention.k_head attention.q_head attention.v_head ffn.linear_1 "
            "ffn.linear_2",
 .renames = "^decoder.layers>funnel.decoder.layers ^encoder.blocks>funnel.encoder.blocks"},
{"gemma3n gemma3n_text",
 .linears = "laurel.linear_left laurel.linear_right per_layer_input_gate per_layer_projection"},
{"gemma4 gemma4_text",
 .linears = "per_layer_input_gate per_layer_projection",
 .has_expert_stacks = true},
{"gemma4_assistant granitemoe inkling_text minimax_m3_vl_text mistral4 muse_spark "
 "muse_spark_text qwen3_vl_moe qwen3_vl_moe_text",
 .has_expert_stacks = true},
{"git",
 .renames = "^encoder.layer>git.encoder.layer"},
{"glm5_next glm5_next_text",
 .renames = "self_attn.f_a_proj>self_attn.forget_gate.f_a_proj "
            "self_attn.f_b_proj>self_attn.forget_gate.f_b_proj",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true,
 .takes_no_packed_weights = true},
{"gpt-sw3 gpt2 openai-gpt",
 .renames = "^h>transformer.h",
 .has_conv1d = true,
 .reads_weights_at_init = true},
{"gpt_neox",
 .renames = "^layers>gpt_neox.layers"},
{"gpt_neox_japanese",
 .renames = "^layers>gpt_neox_japanese.layers"},
{"gpt_oss",
 .has_expert_stacks = true,
 .stacks_are_transposed = true},
{"granite_speech granite_speech_plus",
 .floats = "attn.to_q ff1.down_proj ff1.up_proj ff2.down_proj ff2.up_proj"},
{"granitemoe_swa granitemoehybrid granitemoeshared",
 .linears = "shared_mlp.input_linear shared_mlp.output_linear",
 .has_expert_stacks = true},
{"gte",
 .floats = "attention.qkv_proj mlp.up_gate_proj",
 .renames = "^gte.encoder.layer>gte.layers attention.o_proj>self_attn.o_proj"},
{"hrm_text",
 .floats = "attn.gqkv_proj mlp.gate_up_proj",
 .renames = "attn.o_proj>self_attn.o_proj",
 .takes_no_packed_weights = true},
{"hy_v3",
 .renames = "mlp.shared_mlp.down_proj>mlp.shared_experts.down_proj "
            "mlp.shared_mlp.gate_proj>mlp.shared_experts.gate_proj "
            "mlp.shared_mlp.up_proj>mlp.shared_experts.up_proj",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true},
{"hy_v4 hy_v4_vl hy_v4_vl_text",
 .linears = "mlp.linear_gate mlp.shared_experts.linear_gate self_attn.linear_gate",
 .renames = "mlp.linear_gate>mlp.gate_proj "
            "mlp.shared_experts.linear_gate>mlp.shared_experts.gate_proj "
            "self_attn.linear_gate>self_attn.gate_proj",
 .has_expert_stacks = true},
{"ibert",
 .floats = "attention.output.dense attention.self.key attention.self.query attention.self.value "
           "intermediate.dense output.dense"},
{"inkling2 inkling2_loop inkling2_loop_text inkling2_text",
 .linears = "attn.gate_attn attn.wk_dv attn.wo_ud attn.wq_du attn.wr_du attn.wv_dv",
 .floats = "attn.k_sconv.weight_proj attn.v_sconv.weight_proj",
 .renames = "^llm.layers>layers attn.attn_sink_proj>self_attn.sink_proj "
            "attn.gate_attn>self_attn.o_proj.gate_proj attn.wk_dv>self_attn.k_proj.linear "
            "attn.wo_ud>self_attn.o_proj.linear attn.wq_du>self_attn.q_proj.linear "
            "attn.wr_du>self_attn.relative_position_bias.linear "
            "attn.wv_dv>self_attn.v_proj.linear",
 .has_expert_stacks = true,
 .takes_no_packed_weights = true},
{"inkling_mm_model",
 .linears = "attn.wk_dv attn.wo_ud attn.wq_du attn.wr_du attn.wv_dv",
 .renames = "^llm.layers>layers attn.wk_dv>self_attn.k_proj attn.wo_ud>self_attn.o_proj "
            "attn.wq_du>self_attn.q_proj attn.wr_du>self_attn.r_proj attn.wv_dv>self_attn.v_proj",
 .has_expert_stacks = true,
 .takes_no_packed_weights = true},
{"jina_embeddings_v3",
 .floats = "mixer.Wqkv",
 .renames = "^roberta.encoder.layers>roberta.layers mixer.out_proj>self_attn.o_proj"},
{"kimi_k25",
 .renames = "^blocks>layers",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true},
{"kimi_linear",
 .renames = "block_sparse_moe.down_proj>mlp.down_proj block_sparse_moe.gate_proj>mlp.gate_proj "
            "block_sparse_moe.shared_experts.down_proj>mlp.shared_experts.down_proj "
            "block_sparse_moe.shared_experts.gate_proj>mlp.shared_experts.gate_proj "
            "block_sparse_moe.shared_experts.up_proj>mlp.shared_experts.up_proj "
            "block_sparse_moe.up_proj>mlp.up_proj "
            "self_attn.f_a_proj>self_attn.forget_gate.f_a_proj "
            "self_attn.f_b_proj>self_attn.forget_gate.f_b_proj",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true,
 .takes_no_packed_weights = true},
{"kyutai_speech_to_text",
 .linears = "self_attn.k_proj.linear self_attn.o_proj.linear self_attn.q_proj.linear "
            "self_attn.v_proj.linear",
 .floats = "mlp.fc1 mlp.fc2 self_attn.k_proj self_attn.o_proj self_attn.q_proj self_attn.v_proj"},
{"laguna",
 .renames = "mlp.shared_expert.down_proj>mlp.shared_experts.down_proj "
            "mlp.shared_expert.gate_proj>mlp.shared_experts.gate_proj "
            "mlp.shared_expert.up_proj>mlp.shared_experts.up_proj",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true},
{"lara_mini",
 .floats = "linear_attn.in_proj",
 .has_expert_stacks = true},
{"layoutlm",
 .renames = "^encoder.layer>layoutlm.encoder.layer"},
{"led",
 .linears = "self_attn.longformer_self_attn.key_global "
            "self_attn.longformer_self_attn.query_global "
            "self_attn.longformer_self_attn.value_global self_attn.output",
 .renames = "^decoder.layers>led.decoder.layers ^encoder.layers>led.encoder.layers"},
{"lfm3 lfm3_vl",
 .renames = "self_attn.gate_proj>self_attn.g_proj"},
{"llama4 llama4_text",
 .split_experts = FP4_EXPERTS_AS_MODULES,
 .has_expert_stacks = true,
 .stacks_are_transposed = true},
{"longformer",
 .linears = "attention.self.key_global attention.self.query_global attention.self.value_global",
 .renames = "^encoder.layer>longformer.encoder.layer"},
{"longt5",
 .linears = "layer.#.DenseReluDense.wi layer.#.DenseReluDense.wi_0 layer.#.DenseReluDense.wi_1 "
            "layer.#.EncDecAttention.k layer.#.EncDecAttention.o layer.#.EncDecAttention.q "
            "layer.#.EncDecAttention.v layer.#.LocalSelfAttention.k layer.#.LocalSelfAttention.o "
            "layer.#.LocalSelfAttention.q layer.#.LocalSelfAttention.v layer.#.SelfAttention.k "
            "layer.#.SelfAttention.o layer.#.SelfAttention.q layer.#.SelfAttention.v",
 .reads_weights_at_init = true},
{"luke",
 .linears = "attention.self.e2e_query attention.self.e2w_query attention.self.w2e_query",
 .renames = "^encoder.layer>luke.encoder.layer"},
{"minicpm5_moe",
 .renames = "self_attn.q_proj>self_attn.q_gate_proj",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true},
{"minimax",
 .linears = "self_attn.output_gate",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true},
{"minimax_m3_vl",
 .floats = "block_sparse_moe.shared_experts.gate_proj block_sparse_moe.shared_experts.up_proj",
 .renames = "block_sparse_moe.shared_experts.down_proj>mlp.shared_experts.down_proj",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true,
 .takes_no_packed_weights = true},
{"mistral_large4 mistral_large4_text",
 .renames = "attention.wkv_a_with_mqa>self_attn.kv_a_proj_with_mqa "
            "attention.wkv_b>self_attn.kv_b_proj attention.wo>self_attn.o_proj "
            "attention.wq>self_attn.q_proj feed_forward.w1>mlp.gate_proj "
            "feed_forward.w2>mlp.down_proj feed_forward.w3>mlp.up_proj "
            "shared_experts.w1>mlp.shared_experts.gate_proj "
            "shared_experts.w2>mlp.shared_experts.down_proj "
            "shared_experts.w3>mlp.shared_experts.up_proj",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true},
{"mobilebert",
 .renames = "^encoder.layer>mobilebert.encoder.layer"},
{"modernbert modernbert-decoder modernvbert",
 .linears = "attn.Wo mlp.Wi mlp.Wo",
 .reads_weights_at_init = true},
{"molmo2 molmo2_text",
 .linears = "mlp.ff_out self_attn.attn_out",
 .floats = "mlp.ff_proj self_attn.att_proj",
 .renames = "^transformer.blocks>layers mlp.ff_out>mlp.down_proj "
            "self_attn.attn_out>self_attn.o_proj",
 .takes_no_packed_weights = true},
{"molmo3 molmo3_text",
 .linears = "attn_out ff_out",
 .floats = "att_proj ff_proj",
 .renames = "^transformer.blocks>layers attn_out>self_attn.o_proj ff_out>mlp.down_proj",
 .takes_no_packed_weights = true},
{"moshi",
 .linears = "self_attn.k_proj.linear self_attn.o_proj.linear self_attn.q_proj.linear "
            "self_attn.v_proj.linear"},
{"mpnet",
 .linears = "attention.attn.k attention.attn.o attention.attn.q attention.attn.v",
 .renames = "^encoder.layer>mpnet.encoder.layer"},
{"mpt",
 .renames = "^blocks>transformer.blocks"},
{"mra",
 .renames = "^encoder.layer>mra.encoder.layer"},
{"mt5 pop2piano umt5",
 .linears = "layer.#.DenseReluDense.wi_0 layer.#.DenseReluDense.wi_1 layer.#.EncDecAttention.k "
            "layer.#.EncDecAttention.o layer.#.EncDecAttention.q layer.#.EncDecAttention.v "
            "layer.#.SelfAttention.k layer.#.SelfAttention.o layer.#.SelfAttention.q "
            "layer.#.SelfAttention.v",
 .floats = "layer.#.DenseReluDense.wo",
 .reads_weights_at_init = true},
{"nemo_speechlm",
 .floats = "attn.out_proj",
 .renames = "^llm.model.layers>layers",
 .split_experts = FP4_EXPERTS_MERGED,
 .takes_no_packed_weights = true},
{"nemotron_h nemotron_h_omni",
 .renames = "^backbone.layers>layers",
 .split_experts = FP4_EXPERTS_MERGED},
{"nllb-moe",
 .split_experts = FP4_EXPERTS_AS_MODULES},
{"nomic_bert",
 .linears = "mlp.fc11 mlp.fc12",
 .floats = "attn.Wqkv",
 .renames = "^nomic_bert.encoder.layers>nomic_bert.layers attn.out_proj>self_attn.o_proj "
            "mlp.fc11>mlp.up_proj mlp.fc12>mlp.gate_proj mlp.fc2>mlp.down_proj"},
{"nystromformer",
 .renames = "^encoder.layer>nystromformer.encoder.layer"},
{"olmo_hybrid",
 .takes_no_packed_weights = true},
{"ovis2_5",
 .renames = "^llm.model.layers>layers",
 .takes_no_packed_weights = true},
{"param2moe sarvam_moe",
 .floats = "attention.query_key_value",
 .renames = "attention.dense>self_attn.o_proj",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true},
{"pi0",
 .renames = "^paligemma_with_expert.gemma_expert.model.layers>dit.layers "
            "^paligemma_with_expert.paligemma.model.language_model.model.layers>vlm.language_mod"
            "el.layers"},
{"pi05",
 .renames = "^paligemma_with_expert.gemma_expert.model.layers>dit.layers "
            "^paligemma_with_expert.paligemma.model.language_model.model.layers>vlm.language_mod"
            "el.layers",
 .reads_weights_at_init = true},
{"pix2struct pix2struct_text_model",
 .linears = "encoder_decoder_attention.attention.output mlp.DenseReluDense.wi_0 "
            "mlp.DenseReluDense.wi_1 self_attention.attention.output",
 .floats = "attention.key attention.query attention.value mlp.wo",
 .reads_weights_at_init = true},
{"pp_formulanet pp_formulanet_text",
 .floats = "attn.qkv"},
{"prophetnet",
 .linears = "feed_forward.intermediate feed_forward.output",
 .renames = "^decoder.layers>prophetnet.decoder.layers ^encoder.layers>prophetnet.encoder.layers"},
{"qianfan_ocr",
 .renames = "^encoder.layers>layers",
 .takes_no_packed_weights = true},
{"qwen2_5_omni qwen2_5_omni_text",
 .renames = "^thinker.model.layers>thinker.model.language_model.layers"},
{"qwen3_omni_moe qwen3_omni_moe_text",
 .renames = "^thinker.model.layers>thinker.model.language_model.layers",
 .split_experts = FP4_EXPERTS_MERGED,
 .has_expert_stacks = true,
 .takes_no_packed_weights = true},
{"recurrent_gemma",
 .linears = "temporal_block.linear_out temporal_block.linear_x temporal_block.linear_y",
 .reads_weights_at_init = true},
{"reformer",
 .linears = "attention.self_attention.query_key",
 .renames = "^encoder.layers>reformer.encoder.layers"},
{"rembert",
 .renames = "^encoder.layer>rembert.encoder.layer"},
{"roberta-prelayernorm",
 .renames = "^encoder.layer>roberta_prelayernorm.encoder.layer"},
{"roc_bert",
 .renames = "^encoder.layer>roc_bert.encoder.layer"},
{"roformer",
 .renames = "^encoder.layer>roformer.encoder.layer"},
{"rwkv",
 .linears = "attention.output attention.receptance feed_forward.receptance",
 .renames = "^blocks>rwkv.blocks",
 .reads_weights_at_init = true},
{"shieldgemma2",
 .floats = "mlp.down_proj mlp.gate_proj mlp.up_proj self_attn.k_proj self_attn.o_proj "
           "self_attn.q_proj self_attn.v_proj"},
{"speech-encoder-decoder",
 .linears = "feed_forward.intermediate_dense feed_forward.output_dense"},
{"squeezebert",
 .floats = "attention.key attention.query attention.value"},
{"step3p5 step3p7",
 .floats = "moe.down_proj moe.gate_proj moe.up_proj",
 .renames = "share_expert.down_proj>mlp.shared_experts.down_proj "
            "share_expert.gate_proj>mlp.shared_experts.gate_proj "
            "share_expert.up_proj>mlp.shared_experts.up_proj",
 .has_expert_stacks = true,
 .takes_no_packed_weights = true},
{"switch_transformers",
 .linears = "layer.#.EncDecAttention.k layer.#.EncDecAttention.o layer.#.EncDecAttention.q "
            "layer.#.EncDecAttention.v layer.#.SelfAttention.k layer.#.SelfAttention.o "
            "layer.#.SelfAttention.q layer.#.SelfAttention.v layer.#.mlp.experts.expert_0.wi "
            "layer.#.mlp.experts.expert_1.wi layer.#.mlp.experts.expert_2.wi "
            "layer.#.mlp.experts.expert_3.wi layer.#.mlp.experts.expert_4.wi "
            "layer.#.mlp.experts.expert_5.wi layer.#.mlp.experts.expert_6.wi "
            "layer.#.mlp.experts.expert_7.wi layer.#.mlp.wi",
 .split_experts = FP4_EXPERTS_AS_MODULES,
 .reads_weights_at_init = true},
{"t5 udop",
 .linears = "layer.#.DenseReluDense.wi layer.#.DenseReluDense.wi_0 layer.#.DenseReluDense.wi_1 "
            "layer.#.EncDecAttention.k layer.#.EncDecAttention.o layer.#.EncDecAttention.q "
            "layer.#.EncDecAttention.v layer.#.SelfAttention.k layer.#.SelfAttention.o "
            "layer.#.SelfAttention.q layer.#.SelfAttention.v",
 .floats = "layer.#.DenseReluDense.wo",
 .reads_weights_at_init = true},
{"t5gemma2 t5gemma2_decoder",
 .renames = "^encoder.layers>encoder.text_model.layers"},
{"tapas",
 .renames = "^encoder.layer>tapas.encoder.layer"},
{"ultrabert",
 .renames = "^ultrabert.layers>layers"},
{"vibevoice",
 .floats = "ffn.down_proj ffn.gate_proj ffn.up_proj"},
{"vision-encoder-decoder",
 .renames = "^encoder.encoder.layer>encoder.layers attention.attention.key>attention.k_proj "
            "attention.attention.query>attention.q_proj "
            "attention.attention.value>attention.v_proj attention.output.dense>attention.o_proj "
            "intermediate.dense>mlp.fc1 output.dense>mlp.fc2"},
{"xlnet",
 .linears = "ff.layer_1 ff.layer_2",
 .renames = "^layer>transformer.layer"},
{"xlstm",
 .linears = "ffn.proj_down ffn.proj_up ffn.proj_up_gate mlstm_layer.k mlstm_layer.ogate_preact "
            "mlstm_layer.q mlstm_layer.v",
 .renames = "^blocks>backbone.blocks",
 .reads_weights_at_init = true},
{"xmod",
 .linears = "output.adapter_modules.en_XX.dense1 output.adapter_modules.en_XX.dense2",
 .renames = "^encoder.layer>roberta.encoder.layer"},
{"yoso",
 .renames = "^encoder.layer>yoso.encoder.layer"},
{"zamba",
 .linears = "linear",
 .floats = "shared_transf.feed_forward.down_proj shared_transf.feed_forward.gate_proj "
           "shared_transf.feed_forward.up_proj shared_transf.self_attn.k_proj "
           "shared_transf.self_attn.o_proj shared_transf.self_attn.q_proj "
           "shared_transf.self_attn.v_proj"},
{"zamba2",
 .linears = "linear",
 .floats = "shared_transformer.feed_forward.down_proj "
           "shared_transformer.feed_forward.gate_up_proj shared_transformer.self_attn.k_proj "
           "shared_transformer.self_attn.o_proj shared_transformer.self_attn.q_proj "
           "shared_transformer.self_attn.v_proj"},
{"zaya",
 .linears = "self_attn.qkv_proj.v_proj_current self_attn.qkv_proj.v_proj_delayed",
 .floats = "mlp.gate.down_proj mlp.gate.router_mlp.fc1 mlp.gate.router_mlp.fc2 "
           "mlp.gate.router_mlp.out_proj",
 .has_expert_stacks = true},
