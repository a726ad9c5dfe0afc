"""Box arithmetic on nodes and pairs. Boxes are x1, y1, x2, y2."""

import torch
from torch import Tensor

BOX_CODE_DIM = 8
PAIR_CODE_DIM = 2 * BOX_CODE_DIM + 15


def candidate_pairs(
    boxes: Tensor, graphs: Tensor | None = None, *, overlapping: bool | Tensor = False
) -> Tensor:
    """List every ordered pair of different boxes of one graph.

    (i, j) and (j, i) are adjacent, so that any chunk of pairs shares its union boxes.

    Args:
        boxes: (N, 4).
        graphs: (N,) the graph of each box, if there are several.
        overlapping: keep only boxes that overlap. An (N,) mask says so for each box.

    Returns:
        (P, 2) rows of `boxes`.
    """
    rows = torch.arange(boxes.size(0), device=boxes.device)
    is_candidate = rows[:, None] < rows[None, :]
    if graphs is not None:
        is_candidate = is_candidate & (graphs[:, None] == graphs[None, :])
    pairs = is_candidate.nonzero()
    if overlapping is not False:
        first, second = boxes[pairs[:, 0]], boxes[pairs[:, 1]]
        starts = torch.maximum(first[:, :2], second[:, :2])
        ends = torch.minimum(first[:, 2:], second[:, 2:])
        is_kept = (ends[:, 0] > starts[:, 0]) & (ends[:, 1] > starts[:, 1])
        if isinstance(overlapping, Tensor):
            is_kept = is_kept | ~overlapping[pairs[:, 0]]
        pairs = pairs[is_kept]
    return torch.cat([pairs, pairs.flip(1)], dim=1).reshape(-1, 2)


def union_boxes(first: Tensor, second: Tensor) -> Tensor:
    """Return the (P, 4) boxes that enclose each of `first` and its match in `second`."""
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
    ranks = boxes.flatten().unique(return_inverse=True)[1].view(-1, 4)
    subjects, objects = pairs.unbind(1)
    corners = union_boxes(ranks.index_select(0, subjects), ranks.index_select(0, objects))
    index, base = images[subjects], boxes.numel()
    for x, y in (corners[:, :2].T, corners[:, 2:].T):
        distinct, index = ((index * base + x) * base + y).unique(return_inverse=True)
    every_pair = torch.arange(pairs.size(0), device=pairs.device)
    return torch.empty_like(distinct).scatter_(0, index, every_pair), index


def box_codes(boxes: Tensor) -> Tensor:
    """Encode (N, 4) boxes, as fractions of their image, as (N, BOX_CODE_DIM) of about unit size."""
    sizes = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-3)
    return torch.cat([4 * boxes - 2, 4 * sizes - 1, sizes.log() + 1.5], dim=1)


def codes_of_box_pairs(boxes: Tensor) -> Tensor:
    """Return the `pair_codes` of (P, 2, 4) subject and object boxes."""
    corners = boxes.flatten(0, 1)
    return pair_codes(corners, torch.arange(corners.size(0), device=boxes.device).view(-1, 2))


def pair_codes(boxes: Tensor, pairs: Tensor) -> Tensor:
    """Encode how (P, 2) pairs of (N, 4) boxes lie, as (P, PAIR_CODE_DIM). Boxes are fractions."""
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
