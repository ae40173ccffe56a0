"""The structs and enumerations of include/fp4, under their C names. A test compares the two."""

import ctypes
from ctypes import (
    POINTER,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
)
from typing import Any

F32, BF16, F16 = 0, 1, 2
CODECS = {"e2m1": 8, "e2m3": 9, "e3m2": 10, "e4m3": 11, "e5m2": 12, "ue5m3": 13, "e8m0": 14}
ROUNDINGS = {"nearest": 0, "toward-zero": 1, "up": 2}
PACKINGS = {"high-first": 16, "ggml": 17, "tiled-scales": 18}
ACTIVATIONS = {"float": 0, "int8": 1, "int8-fast": 3}
ACT_QUANTIZED = 2
GLUS = {"swiglu": 1, "gpt-oss": 2, "geglu": 3}
PROJECTIONS = {"gate": 0, "up": 1, "down": 2, "gate_up": 3}


def struct(name: str, /, **fields: Any) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": list(fields.items()), "__slots__": ()})


def options(name: str, /, **fields: Any) -> Any:
    return struct(name, **fields, reserved=c_uint64 * 8)


# fmt: off
parallel_for = struct("fp4_parallel_for", run=c_void_p, pool=c_void_p)
rotation = struct("fp4_rotation", points=c_size_t, sign_seed=c_uint64)
execution = {"backend": c_int, "parallel_for": parallel_for}

format_info = struct("fp4_format_info",
    name=c_char_p, block_size=c_size_t, element_bits=c_size_t, bits_per_value=c_double,
    has_tensor_scale=c_bool, has_row_scales=c_bool, block_rows=c_size_t, scale_bytes=c_size_t)
scale_history = struct("fp4_scale_history",
    entries=c_void_p, codes=c_void_p, rows=c_size_t, row_bytes=c_size_t, given_scale=c_float,
    is_prepared=c_bool)
tensor = struct("fp4_tensor",
    format=c_int, rows=c_size_t, cols=c_size_t, codes=c_void_p, scales=c_void_p,
    tensor_scale=c_float, row_scales=c_void_p, codes_stride=c_size_t, scales_stride=c_size_t,
    allocation=c_void_p, history=scale_history)
sizes = struct("fp4_sizes",
    row_code_bytes=c_size_t, row_scale_bytes=c_size_t, code_bytes=c_size_t, scale_bytes=c_size_t,
    scale_rows=c_size_t)

encode_options = options("fp4_encode_options", rounding=c_int, no_saturation=c_bool, backend=c_int)
quantize_options = options("fp4_quantize_options",
    scale_rule=c_int, tensor_amax=c_float, tensor_scale=c_float, stride=c_size_t, **execution,
    importance=c_void_p, rotation=rotation, stochastic=c_bool, seed=c_uint64)
dequantize_options = options("fp4_dequantize_options", stride=c_size_t, **execution)
rotate_options = options("fp4_rotate_options",
    inverse=c_bool, src_stride=c_size_t, dst_stride=c_size_t, **execution)
error_options = options("fp4_error_options", stride=c_size_t, backend=c_int, rotation=rotation)
error_stats = struct("fp4_error_stats",
    mse=c_double, sqnr_db=c_double, max_error=c_double, signal_energy=c_double,
    error_energy=c_double, values=c_size_t, blocks=c_size_t, clipped_blocks=c_size_t,
    overflowed_blocks=c_size_t, flushed_blocks=c_size_t, zero_blocks=c_size_t,
    damaged_blocks=c_size_t)

pack_options = options("fp4_pack_options", backend=c_int, memory=c_void_p, memory_bytes=c_size_t)
float_matrix = struct("fp4_float_matrix",
    values=c_void_p, dtype=c_int, rows=c_size_t, cols=c_size_t, stride=c_size_t)
glu = struct("fp4_glu", function=c_int, is_interleaved=c_bool, limit=c_float)
up_projection = struct("fp4_up_projection", weights=c_void_p, bias=c_void_p, scales=c_void_p)
matmul_options = options("fp4_matmul_options",
    activations=c_int, dtype=c_int, x_stride=c_size_t, activation_format=c_int,
    activation_rule=c_int, activation_scale=c_float, rotation=rotation, y_stride=c_size_t,
    bias=c_void_p, accumulate=c_bool, workspace=c_void_p, workspace_bytes=c_size_t, **execution,
    y_dtype=c_int, glu=glu, up=up_projection, scales=c_void_p)
routing = struct("fp4_routing",
    experts=c_void_p, expert_count=c_size_t, choices=c_void_p, choices_per_token=c_size_t,
    input_per_choice=c_bool, choices_stride=c_size_t, weights=c_void_p)
weighted_sum_options = options("fp4_weighted_sum_options",
    x_stride=c_size_t, y_stride=c_size_t, accumulate=c_bool, **execution)

kv_config = options("fp4_kv_config",
    kv_heads=c_size_t, head_size=c_size_t, value_size=c_size_t, key_type=c_int, value_type=c_int,
    sequences=c_size_t, capacity=c_size_t, page_tokens=c_size_t, exact_tokens=c_size_t,
    rewind_tokens=c_size_t, memory=c_void_p, memory_bytes=c_size_t)
kv_sequence = struct("fp4_kv_sequence",
    index=c_size_t, position=c_size_t, count=c_size_t, block_table=c_void_p, block_count=c_size_t,
    mask=c_void_p, mask_stride=c_size_t)
head_layout = struct("fp4_head_layout", dtype=c_int, token_stride=c_size_t, head_stride=c_size_t)
attention_options = options("fp4_attention_options",
    scale=c_float, soft_cap=c_float, sinks=c_void_p, window=c_size_t, sink_tokens=c_size_t,
    is_bidirectional=c_bool, mask_dtype=c_int, output=head_layout, queries=head_layout,
    keys=head_layout, values=head_layout, workspace=c_void_p, workspace_bytes=c_size_t, **execution)

hessian_options = options("fp4_hessian_options", x_stride=c_size_t, parallel_for=parallel_for)
refit_options = options("fp4_refit_options",
    input_drift=c_void_p, output_drift=c_void_p, damping=c_float, parallel_for=parallel_for)
gptq_options = options("fp4_gptq_options",
    damping=c_float, tensor_amax=c_float, tensor_scale=c_float, stride=c_size_t, rotation=rotation,
    **execution, output_hessian=c_void_p, output_damping=c_float)

io_error = struct("fp4_io_error", message=c_char * 2048)
entry = struct("fp4_entry",
    name=c_char_p, file=c_char_p, type=c_char_p, format=c_int, layout=c_int, rotation=rotation,
    role=c_int, is_transposed=c_bool, rank=c_size_t, shape=POINTER(c_size_t), experts=c_size_t,
    rows=c_size_t, cols=c_size_t, bytes=c_size_t, data=c_void_p, has_dtype=c_bool, dtype=c_int,
    blocks_along_outputs=c_bool, has_input_multipliers=c_bool)
expert_place = struct("fp4_expert_place", block_length=c_size_t, projection=c_int, expert=c_size_t)

note_function = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)
progress_function = ctypes.CFUNCTYPE(c_bool, c_void_p, c_double)
decision = struct("fp4_decision",
    format=c_int, type=c_char_p, reason=c_char_p, bytes=c_uint64, is_quantized_anew=c_bool,
    has_tensor_scale=c_bool, blocks_along_outputs=c_bool, fused_with=POINTER(entry))
planned_function = ctypes.CFUNCTYPE(None, c_void_p, POINTER(entry), POINTER(decision))
texts = POINTER(c_char_p)
observer = struct("fp4_observer",
    decided=c_void_p, note=note_function, progress=progress_function, context=c_void_p,
    predicted=c_void_p, planned=planned_function)
selection = struct("fp4_selection", include=texts, also=texts, exclude=texts)
mix = struct("fp4_mix", pattern=c_char_p, format=c_int)
statistics = struct("fp4_statistics",
    imatrix=c_char_p, calibration=c_char_p, gptq=c_void_p, weights_only=c_bool,
    quantize_activations=c_bool, replacements=c_void_p)
model_options = options("fp4_model_options",
    scale_rule=c_int, statistics=statistics, rotation=rotation, selection=selection,
    overwrite=c_bool, part=c_size_t, parts=c_size_t, parallel_for=parallel_for, observer=observer,
    copy=texts, mix=POINTER(mix), reader=c_int, dry_run=c_bool)
written = struct("fp4_written",
    layout=c_int, bytes=c_uint64, is_in_place=c_bool, format=c_int, readers=c_uint)

# These are in src/python/native/native.h.
python_norm = struct("fp4_python_norm", weight=c_void_p, size=c_size_t, epsilon=c_float)
python_linear = struct("fp4_python_linear", weights=c_void_p, options=POINTER(matmul_options))
python_layer = struct("fp4_python_layer",
    head_size=c_size_t, score_scale=c_float, attention_norm=python_norm, query_norm=python_norm,
    key_norm=python_norm, mlp_norm=python_norm, query=python_linear, key=python_linear,
    value=python_linear, output=python_linear, glu=python_linear, down=python_linear,
    shares_inputs=c_bool, pool=c_void_p)
python_tokens = struct("fp4_python_tokens",
    x=c_void_p, cosines=c_void_p, sines=c_void_p, positions=c_size_t, is_causal=c_bool)
# fmt: on
