"""Loads the shared libraries and declares their functions. ctypes releases the GIL in each call."""

import ctypes
import functools
import sys
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from . import _structs as c

_FOLDER = Path(__file__).parent / "lib"
_SUFFIX = ".dylib" if sys.platform == "darwin" else ".so"


def _load(name: str, **prototypes: tuple[Any, ...]) -> Any:
    """Each prototype is a function's result type, followed by the types of its parameters."""
    library = ctypes.CDLL(str(_FOLDER / f"lib{name}{_SUFFIX}"))
    for function_name, (result, *parameters) in prototypes.items():
        function = getattr(library, function_name)
        function.restype, function.argtypes = result, parameters
    return library


_status = _enum = c_int
_address = c_void_p
_size = c_size_t
_tensor, _entry, _error = POINTER(c.tensor), POINTER(c.entry), POINTER(c.io_error)
_sequences = POINTER(c.kv_sequence)
_out_address, _out_size = POINTER(c_void_p), POINTER(c_size_t)
_rewrite = (_status, POINTER(c.written), c_char_p, _address)

# fmt: off
core = _load("fp4",
    fp4_version=(c_char_p,),
    fp4_status_message=(c_char_p, _status),
    fp4_backend_default=(_enum,),
    fp4_backend_name=(c_char_p, _enum),
    fp4_format_next=(_enum, _enum),
    fp4_format_describe=(POINTER(c.format_info), _enum),
    fp4_scale_rule_name=(c_char_p, _enum),
    fp4_scale_rule_fits=(c_bool, _enum, _enum),
    fp4_encode=(_status, _address, _enum, _address, _size, POINTER(c.encode_options)),
    fp4_decode=(_status, _address, _address, _enum, _size, _address),
    fp4_tensor_sizes=(_status, POINTER(c.sizes), _enum, _size, _size),
    fp4_tensor_slice=(_status, _tensor, _tensor, _size, _size),
    fp4_tensor_validate=(_status, _tensor, _address),
    fp4_tensor_free=(None, _tensor),
    fp4_quantize=(_status, _tensor, _address, _enum, POINTER(c.quantize_options)),
    fp4_dequantize=(_status, _address, _enum, _tensor, POINTER(c.dequantize_options)),
    fp4_rotate=(_status, _address, _address, _enum, _size, _size, c.rotation,
                POINTER(c.rotate_options)),
    fp4_measure_error=(_status, POINTER(c.error_stats), _tensor, _address, _enum,
                       POINTER(c.error_options)),
    fp4_export_size=(_status, _out_size, _enum, _enum, _size, _size),
    fp4_export=(_status, _address, _enum, _tensor),
    fp4_import=(_status, _tensor, _address, _enum),
    fp4_mxfp4_to_nvfp4=(_status, _tensor, _tensor, c_float),
    fp4_mxfp4_to_fp8=(_status, _tensor, _tensor, _address),
    fp4_mxfp4_to_int4=(_status, _tensor, _tensor, _enum, _address),
    fp4_weights_size=(_status, _out_size, _tensor),
    fp4_weights_pack=(_status, _out_address, _tensor, POINTER(c.pack_options)),
    fp4_weights_floats_size=(_status, _out_size, POINTER(c.float_matrix)),
    fp4_weights_pack_floats=(_status, _out_address, POINTER(c.float_matrix),
                             POINTER(c.pack_options)),
    fp4_weights_borrow=(_status, _out_address, _tensor),
    fp4_weights_free=(None, _address),
    fp4_weights_lookup=(_status, _address, _enum, _address, _address, _size,
                        POINTER(c.dequantize_options)),
    fp4_matmul=(_status, _address, _address, _size, _address, POINTER(c.matmul_options)),
    fp4_matmul_experts=(_status, _address, _address, _size, POINTER(c.routing),
                        POINTER(c.matmul_options)),
    fp4_weighted_sum=(_status, _address, _address, _size, _tensor, POINTER(c.weighted_sum_options)),
    fp4_kv_size=(_status, _out_size, POINTER(c.kv_config)),
    fp4_kv_create=(_status, _out_address, POINTER(c.kv_config)),
    fp4_kv_copy=(_status, _address, _sequences, _address, _sequences, _size),
    fp4_kv_truncate=(_status, _address, _sequences, _size),
    fp4_kv_read=(_status, _address, _address, _address, _sequences),
    fp4_append_and_attend=(_status, _address, _address, _address, _address, _size, _address,
                           _sequences, _size, POINTER(c.attention_options)))

io = _load("fp4io",
    fp4_layout_name=(c_char_p, _enum),
    fp4_role_name=(c_char_p, _enum),
    fp4_reader_name=(c_char_p, _enum),
    fp4_model_open=(_status, _out_address, c_char_p, _error),
    fp4_model_close=(None, _address),
    fp4_model_count=(_size, _address),
    fp4_model_dtype=(_enum, _address),
    fp4_model_entry=(_entry, _address, _size),
    fp4_model_config_json=(c_char_p, _address),
    fp4_entry_expert_place=(c_bool, POINTER(c.expert_place), _entry),
    fp4_entry_load_rotated=(_status, _tensor, _entry, _size, _error),
    fp4_entry_load_stored=(_status, _tensor, _entry, _size, _error),
    fp4_entry_read=(_status, _address, _entry, _size, _error),
    fp4_entry_input_scale=(_status, POINTER(c_float), _entry, _size, _error),
    fp4_entry_input_multipliers=(_status, _address, _entry, _error),
    fp4_model_quantize=(*_rewrite, _enum, _enum, POINTER(c.model_options), _error),
    fp4_model_convert=(*_rewrite, _enum, _enum, POINTER(c.model_options), _error),
    fp4_model_dequantize=(*_rewrite, _enum, POINTER(c.model_options), _error))

support = _load("fp4python",
    fp4_python_count_threads=(c_int, _address),
    fp4_python_stop_threads=(None,),
    fp4_python_rms_norm=(None, _address, _address, _size, POINTER(c.python_norm), _address),
    fp4_python_layer_scratch=(_size, POINTER(c.python_layer)),
    fp4_python_run_layer=(_status, _address, _address, POINTER(c.python_layer),
                          POINTER(c.python_tokens), _address, _sequences, _size))


@functools.cache
def calibrate() -> Any:
    """Loads fp4calibrate when it is first needed, because OpenBLAS starts threads as it loads."""
    library = _load("fp4calibrate",
        scipy_openblas_set_num_threads=(None, c_int),
        fp4_hessian_add=(_status, _address, _address, _enum, _size, _size,
                         POINTER(c.hessian_options)),
        fp4_drift_add=(_status, _address, _address, _size, _address, _size, _size,
                       POINTER(c.hessian_options)),
        fp4_refit=(_status, _address, _size, _size, _address, POINTER(c.refit_options)),
        fp4_gptq=(_status, _tensor, _address, _enum, _address, POINTER(c.gptq_options)))
    library.scipy_openblas_set_num_threads(1)  # It is our own copy, and runs on our threads.
    return library
# fmt: on
