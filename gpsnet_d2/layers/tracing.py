"""Keeping sizes variable while a model is traced for export."""

from collections.abc import Sequence

import torch
from torch import Tensor


def size_table(rows: Sequence[Sequence[int]]) -> Tensor:
    """Return a (rows, columns) int64 tensor of sizes.

    In a trace the sides of a tensor are themselves tensors, which `torch.tensor` would fix.
    """
    if not torch.jit.is_tracing():
        return torch.tensor(rows)
    return torch.stack([torch.stack([_as_tensor(size) for size in row]) for row in rows])


def extents(image_sizes: Sequence[Sequence[int]]) -> Tensor:
    """Return the (B, 4) width, height, width and height of B sizes, given as height and width."""
    return size_table(image_sizes)[:, [1, 0, 1, 0]]


def _as_tensor(size: int | Tensor) -> Tensor:
    return size if isinstance(size, Tensor) else torch.tensor(size)
