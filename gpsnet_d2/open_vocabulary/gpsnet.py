"""GPS-Net with classes as text embeddings, and with a classifier for each vocabulary."""

from itertools import accumulate

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from gpsnet_d2.graph.vocabulary import UNKNOWN
from gpsnet_d2.layers.geometry import BOX_CODE_DIM, box_codes
from gpsnet_d2.layers.named_rows import NamedRows
from gpsnet_d2.open_vocabulary.extension import Extension, give_precedence
from gpsnet_d2.open_vocabulary.label_context import LabelContext
from gpsnet_d2.open_vocabulary.names import ActiveNames
from gpsnet_d2.open_vocabulary.predicates import reporting_matrix
from gpsnet_d2.open_vocabulary.salience import Salience
from gpsnet_d2.open_vocabulary.vocabularies import EVERYDAY, learnt_vocabularies, with_fine_tunings
from gpsnet_d2.relations.concepts import EXCLUDED
from gpsnet_d2.relations.gpsnet.model import GPSNet
from gpsnet_d2.relations.model import (
    RELATION_MODEL_REGISTRY,
    RelationInputs,
    RelationModel,
    choose_labels,
)
from gpsnet_d2.relations.records import (
    AppearanceShape,
    EncodedObjects,
    ObjectBatch,
    Pairs,
    TargetBatch,
)
from gpsnet_d2.tasks import Task

# Training adds noise of this size to each element of an embedding whose elements are about 1.
# A name then stands for its neighbourhood, which is what lets an untrained name work.
NAME_NOISE = 0.2
APPEARANCE_DROPOUT = 0.5
# Appearance is learnt from few images, so it moves far more slowly than the rest.
APPEARANCE_GAIN = 0.03
_TINY = 1e-30


class PredicateCounts(nn.Module):
    """Stands in for the frequency prior, of which only logit adjustment needs anything.

    Attributes:
        log_parts: log(1 + count) of each vocabulary's predicates, which half precision can hold.
        rows: (R,) the active predicates' places in them.
    """

    kind = "none"
    rows: Tensor

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.log_parts = nn.ParameterList(torch.zeros(size) for size in sizes).requires_grad_(False)

    @property
    def predicate_counts(self) -> Tensor:
        return F.pad((torch.cat(list(self.log_parts)).exp() - 1).round(), (0, 1))[self.rows]


@RELATION_MODEL_REGISTRY.register()
class TextGPSNet(GPSNet):
    """A node starts from its name's text embedding, its box and its vocabulary's style.

    DMP and ARM are shared by all vocabularies, whose predicates have separate rows of ARM's
    classifier. `answer_in` must be called before it is used.
    """

    names: ActiveNames
    prior: PredicateCounts  # type: ignore[assignment]
    object_head: LabelContext
    uses_appearance = True

    def __init__(self, cfg: CfgNode, inputs: RelationInputs) -> None:
        learnt = learnt_vocabularies(cfg)
        sizes = [len(part.names.predicates) + 1 for part in learnt if not part.extends]
        shared_cfg = cfg.clone()
        shared_cfg.defrost()
        shared_cfg.MODEL.RELATION_HEAD.NUM_PREDICATES = sum(sizes) - 1
        shared_cfg.MODEL.RELATION_HEAD.PREDICATE.PRIOR = "none"
        super().__init__(shared_cfg, RelationInputs(AppearanceShape()))

        self.learnt = learnt
        self.first_rows = list(accumulate(sizes, initial=0))
        self.embedding_scale = cfg.MODEL.OPEN_VOCABULARY.EMBEDDING_DIM**0.5
        self.coarse_share = cfg.MODEL.OPEN_VOCABULARY.COARSE_SHARE
        self.prior = PredicateCounts([len(x.names.predicates) for x in learnt])
        width = cfg.MODEL.RELATION_HEAD.NODE_DIM
        self.from_box = nn.Sequential(  # type: ignore[assignment]
            nn.Linear(BOX_CODE_DIM, width), nn.GELU(), nn.Linear(width, width)
        )
        self.styles = nn.Parameter(0.1 * torch.randn(len(sizes), width))
        self.norm = nn.LayerNorm(width)
        # Each vocabulary has its own, which stays zero unless it is trained on images.
        appearance_dim = inputs.appearance.object_dim
        self.appearance = nn.ParameterList(torch.zeros(width, appearance_dim) for _ in learnt)
        self.extensions = nn.ModuleDict(
            {str(n): Extension(cfg, x.names) for n, x in enumerate(learnt) if x.extends}
        )

    def build_class_layers(self, cfg: CfgNode) -> tuple[nn.Module, nn.Module]:
        head = cfg.MODEL.RELATION_HEAD
        embedding_dim = cfg.MODEL.OPEN_VOCABULARY.EMBEDDING_DIM
        from_classes = nn.Sequential(
            nn.Linear(embedding_dim, 2 * head.NODE_DIM),
            nn.GELU(),
            nn.Dropout(head.DROPOUT),
            nn.Linear(2 * head.NODE_DIM, head.NODE_DIM),
        )
        return from_classes, LabelContext(learnt_vocabularies(cfg), embedding_dim)

    def named_rows(self) -> dict[str, NamedRows]:
        """Name nothing: fine-tuning adds weights here, and rearranges none."""
        return {}

    def answer_in(self, names: ActiveNames) -> None:
        self.names = names
        objects, predicates = names.vocabulary.objects, names.vocabulary.predicates
        self.num_classes, self.num_predicates = len(objects), len(predicates)
        base = self.learnt[names.base].name
        scored = with_fine_tunings(self.learnt, base).predicates
        self.num_scored = len(scored)
        self.tunings = [n for n, part in enumerate(self.learnt) if part.extends == base]
        for number in self.tunings:
            self._extension(number).answer_in(objects, scored)

        # The users' own labels are taken at their word.
        coarse_share = 0.0 if self.tunings else self.coarse_share
        self.annotating = reporting_matrix(scored, predicates, base, coarse_share)
        self.answering = reporting_matrix(scored, predicates, base, 0.0)
        is_ranked = names.is_for_display and base == EVERYDAY
        self.salience = Salience(objects, scored) if is_ranked else None
        self.prior.rows = self._count_rows()

        self.allowed = None
        if names.object_graph is not None:
            ancestors = torch.from_numpy(names.object_graph.ancestors()).T
            ancestors = F.pad(ancestors, (0, len(objects) + 1 - names.num_offered))
            self.allowed = F.pad(ancestors, (0, 0, 0, 1), value=True)  # for no concept, -1

    def encode_objects(self, objects: ObjectBatch) -> EncodedObjects:
        logits = objects.logits
        if self.allowed is not None:
            is_allowed = self.allowed.to(logits.device)[objects.given_concepts]
            logits = logits.masked_fill(~is_allowed, EXCLUDED)
        if Task.SGCLS in objects.tasks:
            corrections = self.object_head(objects, self._embed(objects, logits), self.names.rows)
            # Among detections, the false ones would mislead it.
            is_sgcls = torch.tensor([task is Task.SGCLS for task in objects.tasks])
            corrections = corrections * is_sgcls.to(logits)[objects.graphs, None]
            logits = logits + F.pad(corrections, (0, 1))

        embeddings = self._embed(objects, logits)
        nodes = self.from_classes(embeddings) + self.from_box(box_codes(objects.relative_boxes))
        nodes = nodes + self.styles[self.names.base] + self._look(objects, self.names.base)
        nodes, unions = self.pass_messages(self.norm(nodes), objects)

        encoded = EncodedObjects(nodes, logits, unions)
        for number in self.tunings:
            encoded.extras[f"nodes_{number}"] = nodes + self._look(objects, number)
        return encoded

    def score_pairs(self, encoded: EncodedObjects, pairs: Pairs) -> Tensor:
        unions = encoded.unions_of(pairs)
        logits = self.predicate_head(encoded.features, pairs.ends, unions, None)
        start, stop = self.first_rows[self.names.base : self.names.base + 2]
        logits = logits[:, start:stop].log_softmax(dim=1)

        if self.tunings:
            num_added = self.num_scored + 1 - (stop - start)
            related = F.pad(logits[:, :-1], (0, num_added), value=EXCLUDED)
            logits = torch.cat([related, logits[:, -1:]], dim=1)
        for number in self.tunings:
            nodes = encoded.extras[f"nodes_{number}"]
            logits = self._extension(number)(logits, nodes, pairs, unions)

        probabilities = logits.exp()
        if self.tunings and self.names.is_for_display:
            masks = [self._extension(number).applies_to(pairs).float() for number in self.tunings]
            probabilities = give_precedence(probabilities, torch.stack(masks).sum(dim=0) > 0)
        if self.salience is not None:
            probabilities = self.salience(probabilities, pairs.classes, pairs.boxes)
        reporting = self.annotating if self.training else self.answering
        reported = probabilities @ reporting.to(logits.device)
        return (reported.clamp(min=0) + _TINY).log()

    def forward(self, objects: ObjectBatch, targets: TargetBatch) -> dict[str, Tensor]:
        # A detection has one class. With the wrong one it is false, however well its box fits.
        is_false = objects.logits.gather(1, targets.classes[:, None])[:, 0] <= EXCLUDED
        targets.classes = targets.classes.masked_fill(is_false, self.num_classes)
        targets.matches = targets.matches.masked_fill(is_false, len(targets.true_graphs))
        return super().forward(objects, targets)

    def predicate_losses(
        self, encoded: EncodedObjects, pairs: Pairs, predicates: Tensor, weights: Tensor
    ) -> dict[str, Tensor]:
        """Return the plain cross-entropy. The partial labels are in `score_pairs`."""
        return RelationModel.predicate_losses(self, encoded, pairs, predicates, weights)

    def layout_losses(self, objects: ObjectBatch, targets: TargetBatch) -> dict[str, Tensor]:
        """Return the losses of graphs that have only labels and boxes."""
        encoded = self.encode_objects(objects)
        pairs, predicates = self.training_pairs(objects, encoded, targets)
        errors = F.cross_entropy(self.score_pairs(encoded, pairs), predicates, reduction="sum")
        losses = {"loss_layout_predicate": errors / max(len(predicates), 1)}
        # Most everyday names are in no graph, and it would learn to rule them out.
        if self.learnt[self.names.base].name != EVERYDAY:
            embeddings = self._embed(objects, objects.logits)
            logits = self.object_head.alone(objects, embeddings, self.names.rows)
            errors = self.object_loss(logits, targets)
            losses["loss_layout_object"] = errors.sum() / max(len(errors), 1)
        return losses

    def freeze_trunk(self) -> None:
        """Leave only the weights to train that label-only graphs cannot teach."""
        self.requires_grad_(False)
        self.appearance.requires_grad_(True)

    def weights_of(self, number: int) -> list[nn.Parameter]:
        """Return the weights that belong to the fine-tuning `number` alone."""
        tables = [self.appearance[number], self.object_head.classifier.parts[number]]
        return [*tables, *self._extension(number).parameters()]

    def _embed(self, objects: ObjectBatch, logits: Tensor) -> Tensor:
        """Return the (N, E) embeddings of the given labels, or else of the likeliest ones."""
        classes = choose_labels(logits, objects.given_classes)
        embeddings = self.embedding_scale * self.names.embeddings()[classes]
        if self.training and self.styles.requires_grad:
            return embeddings + NAME_NOISE * torch.randn_like(embeddings)
        return embeddings

    def _extension(self, number: int) -> Extension:
        extension = self.extensions[str(number)]
        assert isinstance(extension, Extension)
        return extension

    def _look(self, objects: ObjectBatch, number: int) -> Tensor | float:
        """Return (N, D): what the objects' appearance adds to their nodes, in one vocabulary."""
        weight = self.appearance[number]
        if objects.appearance is None or not self.uses_appearance:
            return 0.0
        appearance = F.layer_norm(objects.appearance, [int(weight.size(1))])
        appearance = F.dropout(appearance, APPEARANCE_DROPOUT, self.training)
        return APPEARANCE_GAIN * appearance @ weight.T

    def _count_rows(self) -> Tensor:
        """Return each active predicate's row of the counts, in the first vocabulary that has it."""
        *starts, _ = accumulate((len(part.names.predicates) for part in self.learnt), initial=0)
        predicates = self.names.vocabulary.predicates
        rows = torch.full((len(predicates),), UNKNOWN)
        for number in reversed([self.names.base, *self.tunings]):
            places = torch.from_numpy(self.learnt[number].names.predicate_index.numbers(predicates))
            rows = torch.where(places == UNKNOWN, rows, starts[number] + places)
        return rows
