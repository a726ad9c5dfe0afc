"""Telling tensors apart by their content."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor


def checksum(tensors: Iterable[Tensor], context: str = "") -> str:
    digest = hashlib.sha256(context.encode())
    for tensor in tensors:
        digest.update(f"{tensor.shape}{tensor.dtype}".encode())
        digest.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def as_weight(digest: str) -> Tensor:
    """Return a checksum in the form in which a checkpoint holds it, in place of frozen weights."""
    return torch.tensor(list(digest.encode()), dtype=torch.uint8)
