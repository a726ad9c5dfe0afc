"""Box arithmetic on nodes and pairs. Boxes are x1, y1, x2, y2."""

import torch
from torch import Tensor

BOX_CODE_DIM = 8
PAIR_CODE_DIM = 2 * BOX_CODE_DIM + 15


def candidate_pairs(boxes: Tensor, *, overlapping: bool = False) -> Tensor:
    """(N, 4) -> (P, 2): every ordered pair of different boxes, or only those that overlap.

    (i, j) and (j, i) are adjacent, so that any chunk of pairs shares its union boxes.
    """
    pairs = torch.triu_indices(len(boxes), len(boxes), 1, device=boxes.device).T
    if overlapping:
        first, second = boxes[pairs].unbind(1)
        ends = torch.minimum(first[:, 2:], second[:, 2:])
        pairs = pairs[(ends > torch.maximum(first[:, :2], second[:, :2])).all(dim=1)]
    return torch.stack([pairs, pairs.flip(1)], dim=1).flatten(0, 1)


def union_boxes(first: Tensor, second: Tensor) -> Tensor:
    """(P, 4) twice -> (P, 4)."""
    starts = torch.minimum(first[:, :2], second[:, :2])
    return torch.cat([starts, torch.maximum(first[:, 2:], second[:, 2:])], dim=1)


def distinct_unions(boxes: Tensor, images: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """Find the pairs that have the same union box in the same image.

    Args:
        boxes: (N, 4).
        images: (N,) the image of each box.
        pairs: (P, 2).

    Returns:
        (U,) one pair for each distinct union, and (P,) each pair's place in that list.
    """
    # Ranks order as the coordinates do, and pack into integers, which sort far faster than rows.
    ranks = boxes.unique(return_inverse=True)[1]
    subjects, objects = pairs.unbind(1)
    corners = union_boxes(ranks.index_select(0, subjects), ranks.index_select(0, objects))
    index, base = images[subjects], boxes.numel()
    for x, y in (corners[:, :2].T, corners[:, 2:].T):
        distinct, index = ((index * base + x) * base + y).unique(return_inverse=True)
    every_pair = torch.arange(len(pairs), device=pairs.device)
    return torch.empty_like(distinct).scatter_(0, index, every_pair), index


def box_codes(boxes: Tensor) -> Tensor:
    """(N, 4) boxes as fractions of their image -> (N, BOX_CODE_DIM), of about unit size."""
    sizes = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-3)
    return torch.cat([4 * boxes - 2, 4 * sizes - 1, sizes.log() + 1.5], dim=1)


def pair_codes(boxes: Tensor, pairs: Tensor) -> Tensor:
    """(N, 4) boxes as fractions of their image, (P, 2) -> (P, PAIR_CODE_DIM)."""
    # Pairs run along the last axis, where the arithmetic vectorises.
    table = torch.cat([boxes, box_codes(boxes)], dim=1).T.contiguous()
    first, second = table[:, pairs[:, 0]], table[:, pairs[:, 1]]
    start_a, end_a, start_b, end_b = first[:2], first[2:4], second[:2], second[2:4]
    size_a, size_b = (end_a - start_a).clamp(min=1e-3), (end_b - start_b).clamp(min=1e-3)
    origin = torch.minimum(start_a, start_b)
    extent = (torch.maximum(end_a, end_b) - origin).clamp(min=1e-3)
    overlap = torch.minimum(end_a, end_b) - torch.maximum(start_a, start_b)
    shared, area_a, area_b = overlap.clamp(min=0).prod(0), size_a.prod(0), size_b.prod(0)
    codes = [
        first[4:],
        second[4:],
        *(4 * (corner - origin) / extent - 2 for corner in (start_a, end_a, start_b, end_b)),
        (2 * (start_a + end_a - start_b - end_b) / (size_a + size_b)).asinh(),
        2 * overlap / extent,
        2 * shared / torch.stack([area_a, area_b, area_a + area_b - shared]),
    ]
    return torch.cat(codes).T
