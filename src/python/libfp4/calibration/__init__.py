"""Calibrated quantizing of a whole model, one layer at a time. It needs transformers.

PyTorch only runs the model. The solvers are fp4calibrate's, and fp4io writes the output.
"""

from ..rewrite import Recipe
from .driver import Settings, calibrate_model

__all__ = ["Recipe", "Settings", "calibrate_model"]
