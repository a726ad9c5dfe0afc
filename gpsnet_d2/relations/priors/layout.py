"""A prior that knows where the two boxes are, as well as what they are."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gpsnet_d2.layers.geometry import PAIR_CODE_DIM, codes_of_box_pairs
from gpsnet_d2.layers.named_rows import NamedRows
from gpsnet_d2.layers.precision import full_precision

CLASS_DIM = 32
WIDTH = 256
DROPOUT = 0.2
# Fitting. A batch has this many related pairs, and as many unrelated ones.
BATCH = 384
EPOCHS = 30
STEP_LIMITS = (100, 20_000)
RATE = 4e-3
WEIGHT_DECAY = 0.2
# Corners move by this share of their box's size, as a detector's would.
JITTER = 0.05


@dataclass
class Layouts:
    """The N boxes and P ordered pairs of any number of images, without their pixels.

    Attributes:
        boxes: (N, 4) as fractions of their image.
        classes: (N, 2) as they are, and in the mirror image.
        pairs: (P, 2) rows of `boxes`.
        predicates: (P, 2) as they are, and in the mirror image; R for no relation.

    A name that has no mirror image is -1 there.
    """

    boxes: Tensor
    classes: Tensor
    pairs: Tensor
    predicates: Tensor

    def sample(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (S, 2) classes, (S, 2, 4) jittered boxes and (S,) predicates of S pairs.

        Half of them are mirrored.
        """
        pairs = self.pairs[rows]
        classes, boxes, predicates = self.classes[pairs], self.boxes[pairs], self.predicates[rows]
        has_mirror = (classes[..., 1] >= 0).all(dim=1) & (predicates[:, 1] >= 0)
        flip = has_mirror & (torch.rand(len(rows)) < 0.5)
        boxes = boxes + JITTER * torch.randn_like(boxes) * (boxes[..., 2:] - boxes[..., :2]).tile(2)
        x1, y1, x2, y2 = boxes.unbind(2)
        return (
            torch.where(flip[:, None], classes[..., 1], classes[..., 0]),
            torch.where(flip[:, None, None], torch.stack([1 - x2, y1, 1 - x1, y2], dim=2), boxes),
            torch.where(flip, predicates[:, 1], predicates[:, 0]),
        )


class LayoutPrior(nn.Module):
    """A small network in the place of the frequency table. Only `fit` trains it."""

    def __init__(self, num_classes: int, num_predicates: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(num_classes, CLASS_DIM)
        self.hidden = nn.ModuleList(
            [nn.Linear(2 * CLASS_DIM + PAIR_CODE_DIM, WIDTH), nn.Linear(WIDTH, WIDTH)]
        )
        self.output = nn.Linear(WIDTH, num_predicates + 1)
        self.requires_grad_(False)
        self.is_loaded = False

    def forward(self, classes: Tensor, boxes: Tensor, dropout: float = 0.0) -> Tensor:
        """Return (P, R + 1) log-probabilities for (P, 2) classes and (P, 2, 4) relative boxes."""
        codes = codes_of_box_pairs(boxes)
        embedded = self.embedding(classes).flatten(1)
        features = torch.cat([F.dropout(embedded, dropout, dropout > 0), codes], dim=1)
        for layer in self.hidden:
            features = F.dropout(F.gelu(layer(features)), dropout, dropout > 0)
        return full_precision(self.output(features)).log_softmax(dim=1)

    def named_rows(self) -> dict[str, NamedRows]:
        """Name the weights that have a row for each class or predicate, for fine-tuning."""
        return {"embedding.": NamedRows("objects"), "output.": NamedRows("predicates")}

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state, prefix, *args)
        self.is_loaded = all(prefix + key in state for key in self.state_dict())

    def fit(self, layouts: Layouts, background_ratio: float) -> None:
        """Learn from scratch, on the CPU, with the same result each time.

        Args:
            background_ratio: the unrelated pairs for each related one that the result expects.
        """
        with torch.random.fork_rng(devices=()):
            torch.default_generator.manual_seed(0)
            student = LayoutPrior(len(self.embedding.weight), self.output.out_features - 1)
            nn.init.normal_(student.embedding.weight, std=0.3)
            _train(student.requires_grad_(), layouts, background_ratio, WEIGHT_DECAY)
        self.load_state_dict(student.state_dict())

    def fit_new_names(
        self, layouts: Layouts, background_ratio: float, classes: Tensor, predicates: Tensor
    ) -> None:
        """Learn only the rows of the new names, so that the others keep what they know.

        Args:
            classes: (C,) bool, true for a new class.
            predicates: (R,) bool, true for a new predicate.
        """
        if not (classes.any() or predicates.any()):
            return
        student = copy.deepcopy(self).cpu()
        outputs = F.pad(predicates, (0, 1))
        student.embedding.weight[classes] = 0
        student.output.bias[-1] -= math.log(max(background_ratio, 1))
        for weight, is_new in (
            (student.embedding.weight, classes[:, None]),
            (student.output.weight, outputs[:, None]),
            (student.output.bias, outputs),
        ):
            weight.requires_grad_().register_hook(is_new.mul)
        with torch.random.fork_rng(devices=()):
            torch.default_generator.manual_seed(0)
            _train(student, layouts, background_ratio, weight_decay=0.0)
        self.load_state_dict(student.state_dict())


def _train(
    prior: LayoutPrior, layouts: Layouts, background_ratio: float, weight_decay: float
) -> None:
    """Train on as many related pairs as unrelated ones, then shift the odds to the wanted ratio."""
    is_related = layouts.predicates[:, 0] < prior.output.out_features - 1
    kinds = [mask.nonzero()[:, 0] for mask in (is_related, ~is_related) if mask.any()]
    steps = min(max(EPOCHS * len(kinds[0]) // BATCH, STEP_LIMITS[0]), STEP_LIMITS[1])
    weights = [weight for weight in prior.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, weight_decay=weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, steps, pct_start=0.1)
    for _ in range(steps):
        rows = torch.cat([kind[torch.randint(len(kind), (BATCH,))] for kind in kinds])
        classes, boxes, predicates = layouts.sample(rows)
        optimizer.zero_grad()
        F.nll_loss(prior(classes, boxes, DROPOUT), predicates).backward()
        optimizer.step()
        schedule.step()
    prior.requires_grad_(False)
    prior.output.bias[-1] += math.log(max(background_ratio, 1))
