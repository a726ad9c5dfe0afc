"""OWL-ViT as the first stage, with a small adapter that learns what annotators mark."""

from dataclasses import dataclass, field
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import batched_nms
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from gpsnet_d2.detectors.interface import DETECTOR_REGISTRY, ImageFeatures, StandaloneDetector
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.layers.geometry import BOX_CODE_DIM, box_codes
from gpsnet_d2.layers.nms import DetectionFilter
from gpsnet_d2.layers.pyramid import Pyramid
from gpsnet_d2.layers.tracing import extents
from gpsnet_d2.open_vocabulary.duplicates import overlaps, repeats_a_better_box
from gpsnet_d2.open_vocabulary.names import ActiveNames, NameTable
from gpsnet_d2.open_vocabulary.owl_vit import OwlVit, Tokens
from gpsnet_d2.open_vocabulary.salience import name_priors
from gpsnet_d2.open_vocabulary.token_cache import TokenCache
from gpsnet_d2.open_vocabulary.vocabularies import known_concepts, learnt_vocabularies
from gpsnet_d2.relations.concepts import EXCLUDED
from gpsnet_d2.relations.records import AppearanceShape, Objects
from gpsnet_d2.tasks import Task

ADAPTER_DIM = 64
FEATURE_DROPOUT = 0.3
# Training hides this share of the names' offsets, so that the adapter suits names without any.
OFFSET_DROPOUT = 0.3
# Biases and exponents must move much further than weights do, at the same learning rate.
SCALAR_GAIN = 10.0
# A given box reads the tokens with weights of IoU to about this power.
IOU_POWER = 8.0
# A token's target rises from 0 to 1 between these IoUs with a true box.
TARGET_IOUS = (0.4, 0.7)
# The best (token, class) candidates that go into NMS.
NUM_CANDIDATES = 600
# A box that a tile's edge cuts short loses this much of its logit to the whole one next door.
CUT_PENALTY = 2.0
# In choosing the objects to display, a token's score loses this share of its second name's,
RIVAL_WEIGHT = 0.5
# and a name from fine-tuning has this factor, so that a user's `worker` is not called `person`.
FINE_TUNED_PRIOR = 1.6
_TINY = 1e-9


@dataclass
class ScoredTokens:
    """One image's T tokens, under the C active names.

    Attributes:
        logits: (T, C), one sigmoid for each name.
        qualities: (T,) the log of each token's weight in describing a given box.
    """

    tokens: Tokens
    logits: Tensor
    qualities: Tensor


@dataclass
class TokenFeatures(ImageFeatures):
    """Each image's tokens, or None if it came as labels and boxes alone."""

    images: list[Any] = field(default_factory=list)


@DETECTOR_REGISTRY.register()
class OwlVitDetector(StandaloneDetector):
    """Scores each token against the text of each name. OWL-ViT's boxes are kept as they are.

    The adapter is shared by all names, so it serves those that were never trained. A name that
    was trained on images also has an offset to its embedding, and a bias.
    """

    names: ActiveNames
    kinds: Tensor
    priors: Tensor

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.encoder = OwlVit(cfg)
        self.cache = TokenCache(cfg) if cfg.MODEL.FEATURE_CACHE.DIR else None
        self.appearance = AppearanceShape(self.encoder.feature_dim)
        self.detection_filter = DetectionFilter.from_config(cfg)
        self.display_threshold = cfg.MODEL.OPEN_VOCABULARY.DISPLAY_THRESHOLD

        self.from_features = nn.Linear(self.encoder.feature_dim, ADAPTER_DIM)
        self.from_box = nn.Linear(BOX_CODE_DIM, ADAPTER_DIM)
        self.objectness_and_quality = nn.Linear(ADAPTER_DIM, 2)
        nn.init.zeros_(self.objectness_and_quality.weight)
        nn.init.zeros_(self.objectness_and_quality.bias)
        # The logs of factors on OWL-ViT's logits, on IOU_POWER, and on a given box's logits.
        self.log_factors = nn.Parameter(torch.zeros(3))
        self.learnt = learnt_vocabularies(cfg)
        self.offsets = NameTable(self.learnt, self.encoder.embedding_dim + 1)

    def answer_in(self, names: ActiveNames) -> None:
        self.names = names
        priors = name_priors(names.vocabulary.objects[: names.num_offered])
        is_fine_tuned = names.is_fine_tuned[: names.num_offered]
        self.priors = torch.where(is_fine_tuned, FINE_TUNED_PRIOR, priors)
        objects = names.vocabulary.objects
        concepts = known_concepts(self.learnt[names.base].name, "objects", objects)
        kinds = [concepts[name][:1] or name for name in objects]
        numbers = {kind: number for number, kind in enumerate(kinds)}
        self.kinds = torch.tensor([numbers[kind] for kind in kinds])

    def extract(
        self, batched_inputs: list[dict[str, Any]], image_sizes: list[tuple[int, int]]
    ) -> TokenFeatures:
        scored: list[ScoredTokens | None] = []
        for item in batched_inputs:
            if "image" in item:
                image = item["image"].to(self.log_factors.device)
                tokens = self.cache(self.encoder, image) if self.cache else self.encoder(image)
                scored.append(self.score(tokens))
            elif item.get("task") is Task.PREDCLS:
                scored.append(None)
            else:
                raise GPSNetError(
                    "without the image, every box needs a label, and not a coarse one"
                )
        return TokenFeatures(image_sizes, Pyramid({}), images=scored)

    def score(self, tokens: Tokens) -> ScoredTokens:
        is_adapting = self.training and self.log_factors.requires_grad
        features = F.dropout(tokens.features, FEATURE_DROPOUT, is_adapting)
        hidden = F.gelu(self.from_features(features) + self.from_box(box_codes(tokens.boxes)))
        objectness, qualities = self.objectness_and_quality(hidden).unbind(1)
        objectness = objectness - CUT_PENALTY * tokens.is_cut.float()

        offsets = self.offsets(self.names.rows)
        if is_adapting:
            offsets = offsets * (torch.rand_like(offsets[:, :1]) > OFFSET_DROPOUT)
        queries = self.names.embeddings() + offsets[:, :-1]
        logits = _match(tokens, queries) * self._factors()[0]
        aliases = self.names.aliases
        if aliases is not None:
            alias_offsets = self.offsets(aliases.rows)
            queries = self.names.table(aliases.rows) + alias_offsets[:, :-1]
            alias_logits = _match(tokens, queries) * self._factors()[0]
            logits = aliases.best_of(logits, alias_logits + SCALAR_GAIN * alias_offsets[:, -1])
        logits = logits + objectness[:, None] + SCALAR_GAIN * offsets[:, -1]
        return ScoredTokens(tokens, logits, qualities)

    def detect(self, features: ImageFeatures) -> list[Objects]:
        assert isinstance(features, TokenFeatures)
        found = []
        for image, scored in enumerate(features.images):
            size, boxes = features.image_sizes[image], scored.tokens.boxes
            scores = scored.logits.detach()[:, : self.names.num_offered].sigmoid()
            select = self._distinct_objects if self.names.is_for_display else self._long_list
            rows, classes = select(boxes, scores)
            logits = _as_logits(scores[rows, classes], classes, len(self.names.rows))
            pixels = boxes[rows] * extents([size]).to(boxes)
            appearance = scored.tokens.features[rows]
            found.append(Objects(image, size, Task.SGDET, pixels, logits, appearance))
        return found

    def describe(self, features: ImageFeatures, boxes: list[Tensor]) -> list[Objects]:
        assert isinstance(features, TokenFeatures)
        _, power, sharpness = self._factors()
        described = []
        for image, (scored, pixels) in enumerate(zip(features.images, boxes, strict=True)):
            size = features.image_sizes[image]
            if scored is None:
                no_logits = pixels.new_zeros(pixels.size(0), len(self.names.rows) + 1)
                described.append(Objects(image, size, Task.SGCLS, pixels, no_logits))
                continue
            iou, _ = overlaps(pixels / extents([size]).to(pixels), scored.tokens.boxes)
            weights = (IOU_POWER * power * (iou + 1e-3).log() + scored.qualities).softmax(dim=1)
            scores = weights @ scored.logits[:, : self.names.num_offered].sigmoid()
            num_excluded = len(self.names.rows) - self.names.num_offered + 1  # and background
            logits = F.pad(sharpness * (scores + _TINY).log(), (0, num_excluded), value=EXCLUDED)
            appearance = weights.detach() @ scored.tokens.features
            described.append(Objects(image, size, Task.SGCLS, pixels, logits, appearance))
        return described

    def losses(self, features: ImageFeatures, targets: list[Instances]) -> dict[str, Tensor]:
        """Return a focal loss on the active names alone, so that no other name is unlearnt."""
        assert isinstance(features, TokenFeatures)
        logits = torch.cat([scored.logits for scored in features.images])
        pairs = zip(features.images, targets, strict=True)
        wanted = torch.cat([self._targets(scored, target) for scored, target in pairs])
        errors = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        focus = (logits.detach().sigmoid() - wanted).abs().sqrt()
        return {"loss_detection": (errors * focus).sum() / wanted.sum().clamp(min=1)}

    @torch.no_grad()
    def _targets(self, scored: ScoredTokens, target: Instances) -> Tensor:
        """Return (T, C) soft targets. Each true object is nearly all one token's to find."""
        tokens, true_boxes = scored.tokens, target.gt_boxes.tensor
        iou, _ = overlaps(tokens.boxes, true_boxes / extents([target.image_size]).to(true_boxes))
        low, high = TARGET_IOUS
        fits = ((iou - low) / (high - low)).clamp(0, 1)
        # Among the tokens that fit, OWL-ViT's own choice wins, so that it keeps removing doubles.
        claims = fits * _match(tokens, self.names.embeddings()[target.gt_classes]).sigmoid().sqrt()
        shares = claims / claims.amax(dim=0).clamp(min=_TINY)
        columns = target.gt_classes.expand(len(iou), -1)
        return torch.zeros_like(scored.logits).scatter_reduce(1, columns, fits * shares**3, "amax")

    def _long_list(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (K,) tokens and classes that give the best recall. A token may recur."""
        best, cells = scores.flatten().topk(min(NUM_CANDIDATES, int(scores.numel())))
        rows, classes = cells // scores.size(1), cells % scores.size(1)
        kept = self.detection_filter(boxes[rows], best, classes)
        return rows[kept], classes[kept]

    def _distinct_objects(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (K,) tokens and classes of the confident objects, each found once."""
        scores = scores * self.priors.to(scores.device)
        best, classes = scores.max(dim=1)
        # A token that fits a second name nearly as well is often misnamed.
        second = F.pad(scores, (0, 1)).topk(2, dim=1).values[:, 1]
        best = best - RIVAL_WEIGHT * second
        # A prior decides between names, but lifts no object over the threshold.
        lifts = self.priors.to(scores.device)[classes].clamp(min=1)
        rows = (best > self.display_threshold * lifts).nonzero()[:, 0]
        threshold = self.detection_filter.nms_threshold
        rows = rows[batched_nms(boxes[rows], best[rows], classes[rows], threshold)]
        kinds = self.kinds.to(classes.device)[classes[rows]]
        rows = rows[~repeats_a_better_box(boxes[rows], best[rows], classes[rows], kinds)]
        rows = rows[self.detection_filter(boxes[rows], best[rows], classes[rows])]
        return rows, classes[rows]

    def _factors(self) -> Tensor:
        return (SCALAR_GAIN * self.log_factors).exp()


def _match(tokens: Tokens, queries: Tensor) -> Tensor:
    """Return OWL-ViT's (T, C) logits for (C, E) embeddings."""
    return (tokens.embeddings @ queries.T + tokens.shifts) * tokens.scales


def _as_logits(scores: Tensor, classes: Tensor, num_classes: int) -> Tensor:
    """Return (K, C + 1) logits that give each class its (K,) score, and background the rest."""
    is_class = classes[:, None] == torch.arange(num_classes, device=classes.device)
    logits = torch.where(is_class, scores.log()[:, None], EXCLUDED)
    return torch.cat([logits, (1 - scores + _TINY).log()[:, None]], dim=1)
