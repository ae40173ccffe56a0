"""Tiny seeded models of the families that people run, laid out as their published checkpoints are.

`build(name, folder)` writes the model that FAMILIES[name] describes, by transformers' own classes.
The language model's sizes are multiples of 128, which vLLM needs. Each matrix, and each expert of a
stack, has a gain of its own, so that a tensor scale that is dropped or wrongly shared shows.
"""

import copy
import json
import re
import shutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

DENSE, EXPERTS, MULTIMODAL = "dense", "experts", "multimodal"
HIDDEN = 256
LAYERS = 2
TOKENS = 48
IMAGE, VIDEO, IMAGE_START, IMAGE_END = 500, 501, 502, 503


# Inputs. Every image becomes four tokens.


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1)).bfloat16()


def text_inputs():
    generator = torch.Generator().manual_seed(1)
    return {"input_ids": torch.randint(3, 490, (1, TOKENS), generator=generator)}


def translation_inputs():
    ids = text_inputs()["input_ids"]
    return {"input_ids": ids.flip(1), "decoder_input_ids": ids}


def speech_inputs():
    return {"input_features": noise(1, 80, 64), "decoder_input_ids": text_inputs()["input_ids"]}


def image_inputs(*shape, mask=None, **more):
    """A maker of inputs with pixels of this shape. `mask` names an input that marks the image."""

    def inputs():
        ids = text_inputs()["input_ids"]
        ids[0, 1:7] = torch.tensor([IMAGE_START, *[IMAGE] * 4, IMAGE_END])
        made = {"input_ids": ids, "pixel_values": noise(*shape)}
        if mask:
            made[mask] = (ids == IMAGE).long()
        return made | {key: torch.tensor(value) for key, value in more.items()}

    return inputs


PICTURE = image_inputs(1, 3, 16, 16)
MARKED_PICTURE = image_inputs(1, 3, 16, 16, mask="token_type_ids")
PATCHES = image_inputs(16, 96, mask="mm_token_type_ids", image_grid_thw=[[1, 4, 4]])
PLACED_PATCHES = image_inputs(
    1, 16, 48, mask="mm_token_type_ids",
    image_position_ids=[[[x, y] for y in range(4) for x in range(4)]],
)  # fmt: skip


# Edits, which turn what save_pretrained wrote into what is published. Each changes its arguments.


def rename(pattern, replacement):
    def edit(tensors, config):
        for name in list(tensors):
            tensors[re.sub(pattern, replacement, name)] = tensors.pop(name)

    return edit


def transpose_stacks(tensors, config):
    """Qwen3-VL publishes [experts, inputs, outputs], and transformers saves the transpose."""
    for name in [name for name in tensors if ".experts." in name]:
        tensors[name] = tensors[name].mT


def copy_last_layer(tensors, prefix):
    last = f"model.layers.{LAYERS - 1}."
    for name in [name for name in tensors if name.startswith(last)]:
        tensors[prefix + name.removeprefix(last)] = tensors[name].flip(0)


def add_glm_mtp(tensors, config):
    """GLM-4.5 and DeepSeek keep their multi-token prediction as one more layer."""
    prefix = f"model.layers.{LAYERS}."
    copy_last_layer(tensors, prefix)
    tensors[prefix + "eh_proj.weight"] = noise(HIDDEN, 2 * HIDDEN) / 32
    tensors[prefix + "embed_tokens.weight"] = tensors["model.embed_tokens.weight"].clone()
    tensors[prefix + "shared_head.head.weight"] = tensors["lm_head.weight"].clone()
    for norm in ("enorm", "hnorm", "shared_head.norm"):
        tensors[f"{prefix}{norm}.weight"] = tensors["model.norm.weight"].clone()
    config["num_nextn_predict_layers"] = 1


def add_qwen_mtp(tensors, config):
    """Qwen3-Next keeps it under `mtp`."""
    copy_last_layer(tensors, "mtp.layers.0.")
    tensors["mtp.fc.weight"] = noise(HIDDEN, 2 * HIDDEN) / 32
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        tensors[f"mtp.{norm}.weight"] = tensors["model.norm.weight"].clone()


def to_block_fp8(tensors, config):
    """E4M3 under a multiplier for each 128 x 128 tile, as DeepSeek and Qwen publish."""
    for name in [name for name in tensors if "proj" in name and tensors[name].ndim == 2]:
        rows, columns = tensors[name].shape
        padded = torch.nn.functional.pad(tensors[name].float(), (0, -columns % 128, 0, -rows % 128))
        tiles = padded.unflatten(1, (-1, 128)).unflatten(0, (-1, 128))
        scales = tiles.abs().amax((1, 3), keepdim=True) / 448
        codes = (tiles / scales).reshape(padded.shape)[:rows, :columns]
        tensors[name] = codes.to(torch.float8_e4m3fn)
        tensors[name + "_scale_inv"] = scales[:, 0, :, 0]
    config["quantization_config"] = {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    }


def to_mxfp4_experts(tensors, config):
    """The experts in MXFP4 and all else in bf16, as OpenAI publishes."""
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    midpoints = (magnitudes[1:] + magnitudes[:-1]) / 2
    for name in [name for name in tensors if re.search(r"experts\.\w+_proj$", name)]:
        blocks = tensors.pop(name).float().mT.contiguous().unflatten(-1, (-1, 32))
        exponents = blocks.abs().amax(-1, keepdim=True).log2().floor() - 2
        codes = torch.bucketize(blocks.abs() / 2**exponents, midpoints) + 8 * (blocks < 0)
        tensors[name + "_blocks"] = (codes[..., 0::2] | codes[..., 1::2] << 4).byte()
        tensors[name + "_scales"] = (exponents[..., 0] + 127).byte()
    config["quantization_config"] = {
        "quant_method": "mxfp4",
        "modules_to_not_convert": [
            "model.layers.*.self_attn",
            "model.layers.*.mlp.router",
            "model.embed_tokens",
            "lm_head",
        ],
    }


# The table.


@dataclass(frozen=True)
class Family:
    kind: str  # DENSE, EXPERTS or MULTIMODAL; a multimodal model may have experts too
    architecture: str  # the class in transformers
    config: dict
    inputs: Callable[[], dict] = text_inputs  # makes the arguments of a forward pass
    quick: bool = False
    edits: tuple = ()
    as_held: bool = False  # published as transformers holds it, with no conversion on saving


def without(config, *keys):
    return {key: value for key, value in config.items() if key not in keys}


def causal(kind, stem, base, *, quick=False, edits=(), **config):
    return Family(kind, stem + "ForCausalLM", base | config, quick=quick, edits=edits)


def multimodal(stem, text, vision, inputs, *, quick=False, edits=(), as_held=False, **config):
    config = {"text_config": text, "vision_config": vision, **config}
    config.setdefault("tie_word_embeddings", text["tie_word_embeddings"])
    architecture = stem + "ForConditionalGeneration"
    return Family(MULTIMODAL, architecture, config, inputs, quick, edits, as_held)


# fmt: off
VOCABULARY = dict(vocab_size=512, bos_token_id=1, eos_token_id=2, pad_token_id=0)
STACK = dict(VOCABULARY, hidden_size=HIDDEN, num_hidden_layers=LAYERS)
PLAIN = dict(STACK, num_attention_heads=4, intermediate_size=512, max_position_embeddings=512)
GQA = dict(PLAIN, num_key_value_heads=2, tie_word_embeddings=False)
TEXT = dict(GQA, head_dim=64)
TIED = dict(TEXT, tie_word_embeddings=True)
GPT = dict(VOCABULARY, n_embd=HIDDEN, n_layer=LAYERS, n_head=4, n_positions=512)

# An expert is 384 wide, so that each axis of a stack has a length of its own, except in gpt_oss and
# granitemoe. There, as in the published models, a stack's shape does not tell its orientation.
MIXTRAL = dict(num_local_experts=4, num_experts_per_tok=2, intermediate_size=384)
QWEN_MOE = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=384)
QWEN_SHARED = dict(QWEN_MOE, shared_expert_intermediate_size=128)
ROUTED = dict(n_routed_experts=4, n_shared_experts=1, num_experts_per_tok=2,
              moe_intermediate_size=384)
GROUPED = dict(ROUTED, n_group=1, topk_group=1)
DEEPSEEK = dict(GQA, **GROUPED, first_k_dense_replace=1, num_key_value_heads=4, q_lora_rank=128,
                kv_lora_rank=128, qk_rope_head_dim=64, qk_nope_head_dim=64, v_head_dim=64)
NOAUX = dict(topk_method="noaux_tc", scoring_func="sigmoid")
# The indexer picks every token, so that rounding cannot change what is attended to.
INDEXER = dict(index_n_heads=4, index_head_dim=128, index_topk=64)
DELTA = dict(layer_types=["linear_attention", "full_attention"], linear_num_key_heads=2,
             linear_num_value_heads=4, linear_key_head_dim=64, linear_value_head_dim=64)
MAMBA2 = dict(mamba_n_heads=8, mamba_d_head=64, mamba_d_state=64, mamba_chunk_size=16)
GEMMA4 = dict(TIED, layer_types=["sliding_attention", "full_attention"], global_head_dim=128,
              vocab_size_per_layer_input=512, hidden_size_per_layer_input=128)

ROPE = dict(rope_type="default", rope_theta=1e4, mrope_section=[12, 10, 10])
MROPE = dict(rope_parameters=dict(ROPE, mrope_interleaved=True, partial_rotary_factor=1.0))
QWEN3_5_MOE = without(TEXT, "intermediate_size") | DELTA | MROPE | QWEN_SHARED
VIT = dict(hidden_size=128, intermediate_size=256, num_hidden_layers=2, num_attention_heads=2,
           image_size=16, patch_size=4)
SIGLIP = dict(VIT, model_type="siglip_vision_model", vision_use_head=False,
              intermediate_size=144)  # like 4304, a multiple of 16 and not of 32
QWEN_VIT = dict(depth=2, hidden_size=128, intermediate_size=256, num_heads=2, patch_size=4,
                out_hidden_size=HIDDEN)
QWEN3_VIT = dict(QWEN_VIT, num_position_embeddings=16)
DEEPSTACK = dict(QWEN3_VIT, deepstack_visual_indexes=[0])
GEMMA4_VIT = dict(without(VIT, "image_size"), num_key_value_heads=2, head_dim=64,
                  pooling_kernel_size=2, position_embedding_size=16)
QWEN_TOKENS = dict(image_token_id=IMAGE, video_token_id=VIDEO, vision_start_token_id=IMAGE_START,
                   vision_end_token_id=IMAGE_END)
GEMMA_TOKENS = dict(image_token_index=IMAGE, boi_token_index=IMAGE_START, eoi_token_index=IMAGE_END)
VISION_MODEL = rename(r"^vision_tower\.(?!vision_model\.)", "vision_tower.vision_model.")
DEEPSEEK_V4_NAMES = (rename(r"^model\.", ""), rename(r"^embed_tokens", "embed"),
                     rename(r"^hc_head\.hc_", "hc_head_"))

FAMILIES = {
    "llama": causal(DENSE, "Llama", TEXT, quick=True),
    "mistral": causal(DENSE, "Mistral", TEXT),
    "qwen2": causal(DENSE, "Qwen2", GQA),
    "qwen3": causal(DENSE, "Qwen3", TIED, quick=True),
    "phi3": causal(DENSE, "Phi3", GQA),
    "gemma2": causal(DENSE, "Gemma2", TIED),
    "cohere2": causal(DENSE, "Cohere2", GQA, tie_word_embeddings=True),
    "olmo2": causal(DENSE, "Olmo2", GQA),
    "gpt_neox": causal(DENSE, "GPTNeoX", PLAIN),
    "gpt2": Family(DENSE, "GPT2LMHeadModel", GPT, quick=True,
                   edits=(rename(r"^transformer\.", ""),)),
    "gpt_bigcode": causal(DENSE, "GPTBigCode", GPT),
    "falcon": causal(DENSE, "Falcon", STACK, num_attention_heads=4),
    "opt": causal(DENSE, "OPT", without(PLAIN, "intermediate_size"), ffn_dim=512,
                  word_embed_proj_dim=128),
    "bloom": causal(DENSE, "Bloom", STACK, n_head=4, edits=(rename(r"^transformer\.", ""),)),
    "mamba": causal(DENSE, "Mamba", STACK, time_step_rank=32),
    "mamba2": causal(DENSE, "Mamba2", STACK, num_heads=8, state_size=64, n_groups=1, chunk_size=16),
    "falcon_h1": causal(DENSE, "FalconH1", TEXT | MAMBA2, mamba_d_ssm=512),
    "rwkv": causal(DENSE, "Rwkv", STACK, intermediate_size=512),
    "t5": Family(DENSE, "T5ForConditionalGeneration",
                 dict(vocab_size=512, d_model=HIDDEN, d_ff=512, num_layers=1, num_heads=4,
                      feed_forward_proj="gated-gelu", decoder_start_token_id=0),
                 translation_inputs),
    "whisper": Family(DENSE, "WhisperForConditionalGeneration",
                      dict(VOCABULARY, d_model=HIDDEN, encoder_layers=1, decoder_layers=1,
                           encoder_attention_heads=4, decoder_attention_heads=4,
                           encoder_ffn_dim=512, decoder_ffn_dim=512, max_source_positions=32,
                           max_target_positions=64, decoder_start_token_id=1,
                           begin_suppress_tokens=None),
                      speech_inputs),
    "bert": Family(DENSE, "BertForMaskedLM", PLAIN),

    "mixtral": causal(EXPERTS, "Mixtral", TEXT | MIXTRAL, quick=True),
    "qwen2_moe": causal(EXPERTS, "Qwen2Moe", GQA | QWEN_SHARED),
    "qwen3_moe": causal(EXPERTS, "Qwen3Moe", TEXT | QWEN_MOE, quick=True),
    "qwen3_next": causal(EXPERTS, "Qwen3Next", TEXT | QWEN_SHARED | DELTA, edits=(add_qwen_mtp,)),
    "deepseek_v2": causal(EXPERTS, "DeepseekV2", DEEPSEEK, q_lora_rank=None),
    "deepseek_v3": causal(EXPERTS, "DeepseekV3", DEEPSEEK | NOAUX),
    "deepseek_v32": causal(EXPERTS, "DeepseekV32", DEEPSEEK | NOAUX | INDEXER),
    "deepseek_v4": causal(EXPERTS, "DeepseekV4",
                          without(TEXT, "intermediate_size") | ROUTED | INDEXER,
                          num_key_value_heads=1, head_dim=128, q_lora_rank=128, o_groups=2,
                          o_lora_rank=128, sliding_window=16, num_nextn_predict_layers=0,
                          layer_types=["heavily_compressed_attention",
                                       "compressed_sparse_attention"],
                          compress_rates=dict(heavily_compressed_attention=8,
                                              compressed_sparse_attention=4),
                          mlp_layer_types=["hash_moe", "moe"], edits=DEEPSEEK_V4_NAMES),
    "glm_moe_dsa": causal(EXPERTS, "GlmMoeDsa", DEEPSEEK | NOAUX | INDEXER),
    "glm4_moe": causal(EXPERTS, "Glm4Moe", TEXT | GROUPED, edits=(add_glm_mtp,), quick=True),
    "granitemoe": causal(EXPERTS, "GraniteMoe", GQA | MIXTRAL, tie_word_embeddings=True,
                         intermediate_size=HIDDEN // 2, attention_multiplier=0.125, quick=True),
    "granitemoehybrid": causal(EXPERTS, "GraniteMoeHybrid", GQA | MIXTRAL | MAMBA2,
                               layer_types=["mamba", "attention"], shared_intermediate_size=128,
                               attention_multiplier=0.125),
    "gpt_oss": causal(EXPERTS, "GptOss", TEXT | MIXTRAL, intermediate_size=HIDDEN, quick=True),
    "phimoe": causal(EXPERTS, "Phimoe", GQA | MIXTRAL),
    "olmoe": causal(EXPERTS, "Olmoe", GQA, num_experts=4, num_experts_per_tok=2,
                    intermediate_size=384),
    "jamba": causal(EXPERTS, "Jamba", GQA, num_experts=4, intermediate_size=384, mamba_dt_rank=32,
                    attn_layer_period=2, attn_layer_offset=1, use_mamba_kernels=False),
    "minimax_m2": causal(EXPERTS, "MiniMaxM2", TEXT | MIXTRAL),
    "ernie4_5_moe": causal(EXPERTS, "Ernie4_5_Moe", GQA, moe_num_experts=4, moe_k=2,
                           moe_intermediate_size=384, moe_num_shared_experts=1),
    "hunyuan_v1_moe": causal(EXPERTS, "HunYuanMoEV1", TEXT, num_experts=4, moe_topk=2,
                             intermediate_size=384),
    "nemotron_h": causal(EXPERTS, "NemotronH", without(TEXT, "num_hidden_layers") | GROUPED,
                         layers_block_type=["mamba", "moe", "attention", "mlp"], mamba_num_heads=8,
                         ssm_state_size=64, n_groups=1, chunk_size=16, use_mamba_kernels=False,
                         moe_shared_expert_intermediate_size=128),
    "lfm2_moe": causal(EXPERTS, "Lfm2Moe", GQA | QWEN_MOE, num_dense_layers=1,
                       layer_types=["conv", "full_attention"], tie_word_embeddings=True),
    "kimi_linear": causal(EXPERTS, "KimiLinear", without(DEEPSEEK, "n_routed_experts"),
                          num_local_experts=4, q_lora_rank=None, linear_num_heads=2,
                          layer_types=["linear_attention", "full_attention"],
                          mlp_layer_types=["dense", "sparse"],
                          edits=(rename(r"block_sparse_moe(\.\w+_proj)", r"mlp\1"),)),
    "dbrx": causal(EXPERTS, "Dbrx", VOCABULARY, d_model=HIDDEN, n_heads=4, n_layers=LAYERS,
                   attn_config=dict(kv_n_heads=2, clip_qkv=8.0, rope_theta=1e4),
                   ffn_config=dict(hidden_size=HIDDEN, ffn_hidden_size=384, moe_top_k=2)),

    "gemma3": multimodal("Gemma3", TIED, SIGLIP, MARKED_PICTURE, mm_tokens_per_image=4,
                         edits=(VISION_MODEL,), quick=True, **GEMMA_TOKENS),
    "gemma4": multimodal("Gemma4", GEMMA4, GEMMA4_VIT, PLACED_PATCHES, image_token_id=IMAGE),
    "gemma4_moe": multimodal("Gemma4",
                             dict(GEMMA4, enable_moe_block=True, num_experts=4, top_k_experts=2,
                                  moe_intermediate_size=384, hidden_size_per_layer_input=0),
                             GEMMA4_VIT, PLACED_PATCHES, image_token_id=IMAGE),
    "paligemma": multimodal("PaliGemma", dict(TIED, model_type="gemma"), dict(SIGLIP, patch_size=8),
                            MARKED_PICTURE, image_token_index=IMAGE, projection_dim=HIDDEN,
                            hidden_size=HIDDEN, vocab_size=512, edits=(VISION_MODEL,)),
    "llava": multimodal("Llava", dict(TEXT, model_type="llama"),
                        dict(VIT, model_type="clip_vision_model", patch_size=8), PICTURE,
                        image_token_index=IMAGE, image_seq_length=4, edits=(VISION_MODEL,)),
    "mistral3": multimodal("Mistral3", dict(TEXT, model_type="mistral"),
                           dict(VIT, model_type="pixtral"),
                           image_inputs(1, 3, 16, 16, image_sizes=[[16, 16]]),
                           image_token_index=IMAGE),
    "idefics3": multimodal("Idefics3", dict(TEXT, model_type="llama"), VIT,
                           image_inputs(1, 1, 3, 16, 16), image_token_id=IMAGE, pad_token_id=0),
    "internvl": multimodal("InternVL", dict(GQA, model_type="qwen2"), VIT, PICTURE,
                           image_token_id=IMAGE, image_seq_length=4),
    "glm4v": multimodal("Glm4v", dict(GQA, rope_parameters=ROPE), dict(QWEN_VIT, image_size=16),
                        PATCHES, image_token_id=IMAGE, video_token_id=VIDEO,
                        image_start_token_id=IMAGE_START, image_end_token_id=IMAGE_END),
    "llama4": multimodal("Llama4", dict(TEXT | MIXTRAL, num_experts_per_tok=1,
                                        intermediate_size_mlp=512),
                         dict(VIT, intermediate_size=512, vision_output_dim=256,
                              projector_input_dim=256, projector_output_dim=256),
                         PICTURE, quick=True, **GEMMA_TOKENS),
    "qwen2_5_vl": multimodal("Qwen2_5_VL", dict(GQA, rope_parameters=ROPE),
                             dict(QWEN_VIT, window_size=16, fullatt_block_indexes=[1],
                                  intermediate_size=108),  # like 3420, not a multiple of 16
                             PATCHES, **QWEN_TOKENS),
    "qwen3_vl": multimodal("Qwen3VL", TEXT | MROPE, DEEPSTACK, PATCHES, **QWEN_TOKENS),
    "qwen3_vl_moe": multimodal("Qwen3VLMoe", TEXT | MROPE | QWEN_MOE, DEEPSTACK, PATCHES,
                               as_held=True, edits=(transpose_stacks,), **QWEN_TOKENS),
    "qwen3_5": multimodal("Qwen3_5", TEXT | DELTA | MROPE, QWEN3_VIT, PATCHES, **QWEN_TOKENS),
    "qwen3_5_moe": multimodal("Qwen3_5Moe", QWEN3_5_MOE, QWEN3_VIT, PATCHES, **QWEN_TOKENS),
    "qwen3_5_moe_stacked": multimodal("Qwen3_5Moe", QWEN3_5_MOE, QWEN3_VIT, PATCHES, as_held=True,
                                      quick=True, **QWEN_TOKENS),
}
# fmt: on

FAMILIES |= {
    "qwen3_vl_moe_resaved": replace(FAMILIES["qwen3_vl_moe"], edits=()),  # as fine-tunes are
    "qwen3_fp8": replace(FAMILIES["qwen3"], edits=(to_block_fp8,), quick=True),
    "deepseek_v3_fp8": replace(FAMILIES["deepseek_v3"], edits=(to_block_fp8,), quick=True),
    "gpt_oss_mxfp4": replace(FAMILIES["gpt_oss"], edits=(to_mxfp4_experts,), quick=False),
}


def randomize(model):
    """Gives each matrix a gain from 1/2 to 2, and each bias a value. Seeds come from names."""
    for name, values in model.named_parameters():
        torch.manual_seed(zlib.crc32(name.encode()))
        if name.endswith(("proj.bias", "proj_bias")) and "dt_" not in name:
            values.normal_(0, 0.02)
        elif model.config.model_type == "gemma4" and name.endswith("q_norm.weight"):
            values.fill_(len(values) ** -0.5)  # its attention has no other scale
        elif values.ndim in (2, 3) and not re.search(r"conv(1d|\d|\.weight)|A_log|time_mix", name):
            for matrix in values.view(-1, *values.shape[-2:]):
                matrix.normal_(0, 0.025 * 4 ** (torch.rand(()).item() - 0.5))
    for name, table in model.named_buffers():
        if name.endswith("tid2eid"):  # DeepSeek V4's experts for each token, which start as zeros
            choices = torch.rand(len(table), model.config.n_routed_experts).argsort()
            table.copy_(choices[:, : table.shape[1]])


def build(name, folder):
    """Writes the model to `folder`, whole or not at all, in place of what is there."""
    family, folder = FAMILIES[name], Path(folder)
    architecture = getattr(transformers, family.architecture)
    torch.manual_seed(0)
    model = architecture(architecture.config_class(**copy.deepcopy(family.config)))
    with torch.no_grad():
        randomize(model)

    draft = folder.with_name(folder.name + ".draft")
    shutil.rmtree(draft, ignore_errors=True)
    model.to(torch.bfloat16).save_pretrained(draft, save_original_format=not family.as_held)
    if family.edits:
        weights_file, config_file = draft / "model.safetensors", draft / "config.json"
        tensors = {key: values.clone() for key, values in load_file(weights_file).items()}
        config = json.loads(config_file.read_text())
        for edit in family.edits:
            edit(tensors, config)
        tensors = {key: values.contiguous() for key, values in tensors.items()}
        save_file(tensors, weights_file, {"format": "pt"})
        config_file.write_text(json.dumps(config, indent=2) + "\n")
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
