"""How often each predicate joins two classes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from gpsnet_d2.errors import GPSNetError, one_of
from gpsnet_d2.relations.priors.counts import SparseCounts
from gpsnet_d2.relations.priors.layout import LayoutPrior

PRIOR_KINDS = ("softened", "log", "layout", "none")
# A level of the back-off weighs as much as this many observed pairs.
SMOOTHING = 5.0
# Not an attribute, because several threads may share one model.
_labels_are_hidden = ContextVar("labels_are_hidden", default=False)


@contextmanager
def labels_hidden_from_prior() -> Iterator[None]:
    """Inside this context, a `log` or `layout` prior gives every pair the overall shares."""
    token = _labels_are_hidden.set(True)
    try:
        yield
    finally:
        _labels_are_hidden.reset(token)


class FrequencyPrior(nn.Module):
    """Gives the log-probabilities of R predicates and background (last) for two of C classes.

    Args:
        kind: `softened` is the paper's log_softmax of the shares. `log` is the log of the
            shares, backed off to the subject's and the object's own. `layout` is learnt, and
            sees the boxes too. `none` gives no prior, but still counts for logit adjustment.

    Attributes:
        counts: (M, 4) subject class, object class, predicate and count. It is None until the
            prior is filled or loaded, because Detectron2 skips a weight of an unexpected length.
        predicate_counts: (R,) how often each predicate occurs in training.
        is_filled: whether the training set has been counted, which training needs.
    """

    counts: Tensor | None
    table: nn.Module
    predicate_counts: Tensor
    overall_shares: Tensor
    subject_shares: Tensor
    object_shares: Tensor

    def __init__(self, num_classes: int, num_predicates: int, kind: str) -> None:
        super().__init__()
        self.kind = one_of("MODEL.RELATION_HEAD.PREDICATE.PRIOR", kind, PRIOR_KINDS)
        self.num_classes = num_classes
        self.num_predicates = num_predicates
        self.register_buffer("counts", None)
        self.register_buffer("predicate_counts", torch.zeros(num_predicates), persistent=False)
        self.register_buffer("overall_shares", torch.empty(0), persistent=False)
        self.register_buffer("subject_shares", torch.empty(0), persistent=False)
        self.register_buffer("object_shares", torch.empty(0), persistent=False)
        self.layout = LayoutPrior(num_classes, num_predicates) if kind == "layout" else None
        self.is_filled = False

    def fill(self, entries: Tensor, num_folds: int) -> None:
        """Count a training set. Where a loaded checkpoint counted more, its count stays.

        So fine-tuning keeps what the prior knew, and resuming counts nothing twice.

        Args:
            entries: (M, 5) fold, subject class, object class, predicate and count.
        """
        entries = entries.to(self.predicate_counts.device)
        counts = entries[:, 1:]
        if self.counts is not None and not self.is_filled:
            negated = counts * counts.new_tensor([1, 1, 1, -1])
            surplus = self._merged(torch.cat([self.counts.long(), negated]))
            counts = torch.cat([surplus.long(), counts])
        self._set_counts(self._merged(counts), entries, num_folds)
        self.is_filled = True

    def forward(
        self,
        subjects: Tensor,
        objects: Tensor,
        folds: Tensor | None = None,
        boxes: Tensor | None = None,
    ) -> Tensor | None:
        """Return the (P, R + 1) prior of pairs whose classes are (P,) `subjects` and `objects`.

        Args:
            folds: (P,). `log` leaves out the counts of each pair's fold, because on small data
                a training image's own counts would give its answer away.
            boxes: (P, 2, 4) as fractions of the image, for `layout`.
        """
        if self.kind == "none":
            return None
        if _labels_are_hidden.get() and self.kind in ("log", "layout") and self.counts is not None:
            return self.overall_shares.log().expand(subjects.size(0), -1)
        if self.layout is not None:
            return self.layout(torch.stack([subjects, objects], dim=1), boxes)
        counts = self.pair_counts(subjects, objects)
        if self.kind == "softened":
            return (counts / counts.sum(dim=1, keepdim=True).clamp(min=1)).log_softmax(dim=1)
        if folds is None:
            fallback = self.subject_shares[-1].index_select(0, subjects)
            fallback = fallback * self.object_shares[-1].index_select(0, objects)
        else:
            counts = counts - self.fold_table(self._row(subjects, objects, folds))
            fallback = self.subject_shares[folds, subjects] * self.object_shares[folds, objects]
        return _smoothed(counts, fallback / fallback.sum(dim=1, keepdim=True)).log()

    def pair_counts(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """Return the (P, R + 1) training counts of pairs of classes."""
        if self.counts is None:
            raise GPSNetError("the checkpoint does not match this model: it has no such prior")
        return self.table(self._row(subjects, objects))

    def make_dense(self) -> None:
        """Keep the counts as a plain table, which ONNX can look up. It is C * C * (R + 1) large."""
        if self.kind in ("log", "softened"):
            every_row = torch.arange(self.num_classes**2, device=self.predicate_counts.device)
            self.table = nn.Embedding.from_pretrained(self.table(every_row))

    def _row(self, subjects: Tensor, objects: Tensor, folds: Tensor | int = 0) -> Tensor:
        return (folds * self.num_classes + subjects) * self.num_classes + objects

    def _merged(self, counts: Tensor) -> Tensor:
        """Add up the (M, 4) rows that name the same cell, and keep the positive ones."""
        subjects, objects, predicates, amounts = counts.unbind(1)
        rows = self._row(subjects, objects)
        table = SparseCounts(rows, predicates, amounts, self.num_predicates + 1)
        subjects, objects = table.rows // self.num_classes, table.rows % self.num_classes
        merged = torch.stack([subjects, objects, table.columns, table.amounts], dim=1)
        return merged[table.amounts > 0].int()

    def _set_counts(self, counts: Tensor, fold_entries: Tensor, num_folds: int) -> None:
        """Derive every table from (M, 4) counts, of which (K, 5) `fold_entries` are in folds."""
        self.counts = counts
        width, like = self.num_predicates + 1, self.predicate_counts
        subjects, objects, predicates, amounts = counts.long().unbind(1)
        self.table = SparseCounts(self._row(subjects, objects), predicates, amounts.to(like), width)
        totals = like.new_zeros(width).index_add(0, predicates, amounts.to(like))
        self.predicate_counts = totals[:-1]
        self.overall_shares = (totals + 1) / (totals + 1).sum()
        if self.kind != "log":
            return
        folds, fold_subjects, fold_objects, fold_predicates, fold_amounts = fold_entries.unbind(1)
        fold_rows = self._row(fold_subjects, fold_objects, folds)
        self.fold_table = SparseCounts(fold_rows, fold_predicates, fold_amounts.to(like), width)

        def outside_each_fold(classes: Tensor, fold_classes: Tensor) -> Tensor:
            """Return (folds + 1, C, R + 1) counts. The last fold is empty, for prediction."""
            everywhere = like.new_zeros(self.num_classes, width)
            everywhere.index_put_((classes, predicates), amounts.to(like), accumulate=True)
            inside = like.new_zeros(num_folds + 1, self.num_classes, width)
            cells = (folds, fold_classes, fold_predicates)
            return everywhere - inside.index_put_(cells, fold_amounts.to(like), accumulate=True)

        by_subject = outside_each_fold(subjects, fold_subjects)
        by_object = outside_each_fold(objects, fold_objects)
        overall = by_subject.sum(dim=1, keepdim=True) + 1
        overall = overall / overall.sum(dim=2, keepdim=True)
        # Their product is P(r | subject) P(r | object) / P(r): naive Bayes.
        self.subject_shares = _smoothed(by_subject, overall)
        self.object_shares = _smoothed(by_object, overall) / overall

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        key = f"{prefix}counts"
        if key in state:
            counts = as_count_rows(state.pop(key)).to(self.predicate_counts.device)
            # Those of a larger vocabulary are skipped, like any weight of another shape.
            limits = counts.new_tensor(
                [self.num_classes, self.num_classes, self.num_predicates + 1]
            )
            if (counts[:, :3] < limits).all():
                self._set_counts(counts, counts.new_zeros(0, 5).long(), 0)
                self.is_filled = False
                state[key] = counts
        super()._load_from_state_dict(state, prefix, *args)


def as_count_rows(counts: Tensor) -> Tensor:
    """Return a checkpoint's counts as (M, 4) rows. Format 1 holds a dense (C, C, R + 1) table."""
    if counts.ndim == 2:
        return counts.int()
    cells = counts.nonzero()
    return torch.column_stack([cells, counts[tuple(cells.T)].long()]).int()


def _smoothed(counts: Tensor, fallback: Tensor) -> Tensor:
    return (counts + SMOOTHING * fallback) / (counts.sum(dim=-1, keepdim=True) + SMOOTHING)
