"""A loaded model's logits against those of its dequantized twin in plain transformers."""

import copy
import json
import logging
import os
import shutil

import families
import libfp4
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

NAMES = [n for n, f in families.FAMILIES.items() if f.quick or os.environ.get("FP4_ALL_FAMILIES")]
EXACT = 2e-4  # the order of float32 sums
BF16_CACHE = 0.02
INT8 = 0.06


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    work = tmp_path_factory.mktemp("originals")

    def build(name):
        if not (work / name).exists():
            families.build(name, work / name)
        return work / name

    return build


def twin_of(folder, name="llama"):
    restored = folder.with_name(folder.name + "-twin")
    libfp4.dequantize_model(folder, restored, "float32")
    architecture = getattr(transformers, families.FAMILIES[name].architecture)
    return architecture.from_pretrained(restored, dtype=torch.float32)


def inputs_of(name="llama"):
    inputs = families.FAMILIES[name].inputs()
    return {key: x.float() if x.is_floating_point() else x for key, x in inputs.items()}


def gap(ours, theirs):
    """The median over the tokens, since a rounding may send a token to another expert."""
    return ((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)).median().item()


@torch.inference_mode()
def check_against_twin(folder, name):
    inputs = inputs_of(name) | {"use_cache": False}
    expected = twin_of(folder, name)(**inputs).logits
    exact = libfp4.torch.load(folder, activations="float", kv_bits=None)
    torch.testing.assert_close(
        exact(**inputs).logits, expected, rtol=0, atol=EXACT * expected.std() * 5
    )
    assert (
        gap(libfp4.torch.load(folder, activations="float")(**inputs).logits, expected) < BF16_CACHE
    )
    assert 0 < gap(libfp4.torch.load(folder)(**inputs).logits, expected) < INT8
    files = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    limit = 2 if name in ("dbrx", "whisper") else 1.2  # Their experts and convolutions are float32.
    assert libfp4.torch.weight_bytes(exact) < limit * files


@pytest.mark.parametrize("name", NAMES)
def test_a_family_agrees_with_its_twin(name, original, tmp_path):
    if name == "gpt_oss_mxfp4":
        shutil.copytree(original(name), tmp_path / "q")
    else:
        exclude = "experts" if name == "dbrx" else ()
        libfp4.quantize_model(
            original(name), tmp_path / "q", "nvfp4", layout="libfp4", exclude=exclude
        )
    check_against_twin(tmp_path / "q", name)


@pytest.mark.parametrize(
    ("name", "format", "options"),
    [
        ("llama", "nvfp4", {"layout": "compressed-tensors", "also": "lm_head"}),
        ("llama", "nvfp4", {"layout": "modelopt", "mix": {"self_attn": "fp8_tensor"}}),
        ("llama", "mxfp4", {"reader": "mlx"}),
        ("llama", "if4", {"rotation": 32, "mix": {"k_proj": "fp8_row", "up_proj": "lut3"}}),
        ("qwen3", "nvfp4", {"layout": "libfp4", "also": "embed_tokens"}),
        ("gpt2", "nvfp4", {"reader": "vllm"}),
        ("mixtral", "nvfp4", {"reader": "vllm"}),
        ("mixtral", "mxfp4", {"reader": "mlx"}),
        ("mixtral", "nvfp4", {"rotation": 16}),
        ("granitemoe", "nvfp4", {"layout": "modelopt"}),
        ("granitemoe", "mxfp4", {"layout": "gpt-oss"}),
        ("gpt_oss", "mxfp4", {"layout": "gpt-oss"}),
        ("llama4", "nvfp4", {"reader": "vllm"}),
        ("qwen3_vl_moe", "nvfp4", {"reader": "vllm"}),
    ],
)
def test_a_layout_agrees_with_its_twin(name, format, options, original, tmp_path):
    libfp4.quantize_model(original(name), tmp_path / "q", format, **options)
    check_against_twin(tmp_path / "q", name)


def test_block_fp8_agrees_with_its_twin(original, tmp_path):
    check_against_twin(shutil.copytree(original("qwen3_fp8"), tmp_path / "q"), "qwen3_fp8")


def edit_tensors(folder, edit):
    tensors = {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()}
    edit(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def test_awq_multipliers_are_applied(original, tmp_path):
    libfp4.quantize_model(original("llama"), tmp_path / "q", "nvfp4", layout="modelopt")
    name = "model.layers.0.self_attn.o_proj.pre_quant_scale"
    edit_tensors(tmp_path / "q", lambda tensors: tensors.update({name: torch.rand(256) * 4}))
    check_against_twin(tmp_path / "q", "llama")


def test_calibrated_activations_use_the_input_scales(original, tmp_path):
    libfp4.quantize_model(original("llama"), tmp_path / "q", "nvfp4", layout="modelopt")
    name, scale = "model.layers.0.mlp.down_proj", 2.0**-11
    edit_tensors(tmp_path / "q", lambda t: t.update({f"{name}.input_scale": torch.tensor(scale)}))
    twin = twin_of(tmp_path / "q")
    plain = twin(**inputs_of()).logits
    twin.get_submodule(name).register_forward_pre_hook(
        lambda _, x: libfp4.quantize(x[0], "nvfp4", tensor_scale=scale).dequantize(torch.float32)
    )
    ours = libfp4.torch.load(tmp_path / "q", activations="calibrated", kv_bits=None)(
        **inputs_of()
    ).logits
    assert gap(ours, twin(**inputs_of()).logits) < gap(ours, plain) / 10


@pytest.fixture(scope="module", params=["llama", "qwen3", "granitemoe"])
def pair(request, original, tmp_path_factory):
    """A packed model with fused layers, and its twin."""
    folder = tmp_path_factory.mktemp("pair") / "q"
    libfp4.quantize_model(original(request.param), folder, "nvfp4")
    return libfp4.torch.load(folder, activations="float"), twin_of(folder, request.param)


def prompts():
    ids = torch.randint(3, 490, (3, 40), generator=torch.Generator().manual_seed(2))
    mask = (torch.arange(40) >= torch.tensor([[0], [7], [33]])).long()
    return {"input_ids": ids * mask, "attention_mask": mask}


def is_fused(cache):
    return all(type(layer).__name__ == "KVLayer" for layer in cache.layers)


def test_decoding_a_padded_batch_past_the_caches_capacity(pair):
    ours, twin = pair
    options = {"do_sample": False, "eos_token_id": None, "return_dict_in_generate": True}
    result = ours.generate(**prompts(), max_new_tokens=270, output_logits=True, **options)
    assert is_fused(result.past_key_values)
    mask = torch.nn.functional.pad(prompts()["attention_mask"], (0, 270), value=1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    expected = twin(result.sequences, attention_mask=mask, position_ids=positions).logits[:, 39:-1]
    for found, wanted in zip(torch.stack(result.logits, 1), expected, strict=True):
        assert gap(found[:5], wanted[:5]) < BF16_CACHE and gap(found[-9:], wanted[-9:]) < BF16_CACHE


@torch.no_grad()
def test_the_cache_is_reordered_cropped_and_copied(pair):
    ids = torch.randint(3, 490, (3, 60), generator=torch.Generator().manual_seed(3))
    results = []
    for model in pair:
        cache = model(ids[:, :50]).past_key_values
        cache.reorder_cache(torch.tensor([2, 0, 0]))
        cache.crop(-45)
        cache.batch_repeat_interleave(2)
        cache.batch_select_indices(torch.tensor([0, 1, 5]))
        model(ids[:, :9], cache=copy.deepcopy(cache))
        results.append((model(ids[:, 50:], cache=cache).logits, cache))
    (found, cache), (expected, plain) = results
    assert is_fused(cache) and gap(found, expected) < BF16_CACHE
    assert gap(cache.layers[1].keys, plain.layers[1].keys) < BF16_CACHE
    more = [pair[1](ids[:, :4], cache=each).logits for each in (cache, plain)]
    assert not is_fused(cache) and gap(*more) < BF16_CACHE


@pytest.mark.parametrize(
    "options",
    [{"num_beams": 3}, {"prompt_lookup_num_tokens": 3}, {"cache_implementation": "static"}],
)
def test_other_ways_to_generate(pair, options):
    ids = torch.tensor([[5, 6, 7, 8] * 3])
    ours, theirs = (m.generate(ids, max_new_tokens=4, do_sample=False, **options) for m in pair)
    assert ours.tolist() == theirs.tolist()


def test_hooks_and_changes_reach_a_fused_layer(pair):
    ours, twin = map(copy.deepcopy, pair)
    before = ours(**inputs_of(), output_hidden_states=True)
    assert is_fused(ours(**inputs_of()).past_key_values) and len(before.hidden_states) == 3
    for model in ours, twin:
        first, second = model.model.layers
        first.self_attn.v_proj.register_forward_hook(lambda _module, _inputs, y: -3 * y)
        second.input_layernorm.weight.data = second.input_layernorm.weight.data * 2
    after = ours(**inputs_of()).logits
    assert gap(after, twin(**inputs_of()).logits) < BF16_CACHE < gap(after, before.logits) / 10


def test_gradients_reach_the_inputs(pair):
    gradients = []
    for model in pair:
        x = model.get_input_embeddings()(inputs_of()["input_ids"]).detach().requires_grad_()
        model(inputs_embeds=x).logits.square().sum().backward()
        gradients.append(x.grad)
    assert gap(*gradients) < EXACT


def test_nothing_is_dequantized_while_generating(pair, caplog):
    with caplog.at_level(logging.DEBUG, "libfp4"):
        pair[0].generate(**prompts(), max_new_tokens=3)
        assert not caplog.records
        pair[0].lm_head.weight.sum()
        assert caplog.records


def test_packed_weights_cannot_be_changed_or_saved(pair, tmp_path):
    model, weight = pair[0], pair[0].lm_head.weight
    for change in [
        lambda: weight.mul_(2),
        lambda: weight.data.__setitem__(5, 9),
        lambda: weight[:8].view(-1).zero_(),
        lambda: torch._foreach_mul_([weight], 0),
        lambda: setattr(weight, "data", torch.zeros(weight.shape)),
    ]:
        with pytest.raises(libfp4.ArgumentError, match="cannot be changed"):
            change()
    for move in model.half, model.double, lambda: model.save_pretrained(tmp_path):
        with pytest.raises(libfp4.ArgumentError, match="dequantize_model"):
            move()
    assert model.to("cpu").share_memory() is model
    assert weight[3, :4].tolist() == pair[1].lm_head.weight[3, :4].tolist()


def test_a_compiled_model_gives_the_same_logits(original):
    with torch.inference_mode():
        model = libfp4.torch.load(original("llama"))
    compiled = torch.compile(model, backend="eager")
    assert torch.equal(compiled(**inputs_of()).logits, model(**inputs_of()).logits)


def test_global_hooks_patches_and_settings_reach_a_fused_layer(pair, monkeypatch):
    ours, twin = models = list(map(copy.deepcopy, pair))
    seen = [ours(**inputs_of()).logits]

    def check():
        seen.append(ours(**inputs_of()).logits)
        assert gap(seen[-1], twin(**inputs_of()).logits) < BF16_CACHE < gap(*seen[-2:]) / 2

    for model in models:
        model.model.layers[0].self_attn.scaling *= 4
    check()
    attention = type(twin.model.layers[0].self_attn)
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, _inputs, y: (-y[0], None) if type(module) is attention else None
    ):
        check()
    ours(**inputs_of())
    monkeypatch.setattr(
        attention, "forward", lambda self, hidden_states, **_: (hidden_states, None)
    )
    check()


def test_a_quantized_kv_cache_costs_more_as_it_has_fewer_bits(original):
    ids = torch.randint(3, 490, (1, 256), generator=torch.Generator().manual_seed(4))
    exact, *rest = (
        libfp4.torch.load(original("llama"), kv_bits=bits)(ids).logits[0, 128:]
        for bits in (None, 16, (8, 4), 4)
    )
    gaps = [gap(logits, exact) for logits in rest]
    assert 0 < gaps[0] < gaps[1] < gaps[2] < 0.3
    with pytest.raises(libfp4.ArgumentError, match="quantized KV cache"):
        libfp4.torch.load(original("gpt2"), kv_bits=4)
    with pytest.raises(libfp4.ArgumentError, match="quantized KV cache"):
        libfp4.torch.load(original("llama"), kv_bits=4, attn_implementation="eager")
    with pytest.warns(match="kv_bits"):
        libfp4.torch.load(original("mistral"), kv_bits=4)(ids)


def test_a_damaged_model_is_refused(original, tmp_path):
    folder = tmp_path / "q"
    libfp4.quantize_model(original("mixtral"), folder, "nvfp4")
    config = json.loads((folder / "config.json").read_text())
    for change, message in [
        ({"num_hidden_layers": 3}, "lacks"),
        ({"intermediate_size": 256}, "config asks for"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"model_type": "unheard_of"}, "unheard_of"),
    ]:
        (folder / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(libfp4.CheckpointError, match=message):
            libfp4.torch.load(folder)
    with pytest.raises(libfp4.FileError, match="does not exist"):
        libfp4.torch.load(tmp_path / "absent")
