"""PyTorch's side of libfp4: whole models on its kernels, and conversions of quantized tensors."""

from typing import TYPE_CHECKING, Any

from .convert import from_tensors, from_torchao, to_tensors, to_torchao
from .packed import PackedTensor, weight_bytes

__all__ = [
    "PackedTensor",
    "from_tensors",
    "from_torchao",
    "to_tensors",
    "to_torchao",
    "weight_bytes",
]

if TYPE_CHECKING:
    from .loader import load as load
else:

    def __getattr__(name: str) -> Any:
        """Imports transformers only for those who ask for `load`."""
        if name == "load":
            from .loader import load

            return load
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
