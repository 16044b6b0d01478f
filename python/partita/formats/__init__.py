"""Reads quantised checkpoints, and keeps their weights packed.

What is named here needs no PyTorch. `loading` makes a transformers model.
"""

from partita.formats.checkpoint import files_of, is_quantized
from partita.formats.recipes import read_weights

__all__ = ["files_of", "is_quantized", "read_weights"]
