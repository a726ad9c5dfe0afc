"""The frozen OWL-ViT (Minderer et al., ECCV 2022), which transformers runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from gpsnet_d2.backbones.checksum import as_weight, checksum
from gpsnet_d2.backbones.pretrained import hub_folder, load_transformers_model, local_folder
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.layers.precision import autocast, precision_from_config
from gpsnet_d2.layers.wide_linear import use_wide_linears
from gpsnet_d2.open_vocabulary.tiles import cut_into_tiles

FILES = (
    "config.json",
    "model.safetensors",
    "merges.txt",
    "vocab.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
)
# A name's embedding is the mean over these.
PROMPTS = (
    "{}",
    "a {}",
    "a photo of a {}",
    "a photo of the {}",
    "a photo of the large {}",
    "a photo of the small {}",
)
NAMES_PER_BATCH = 64
# CLIP's, for RGB from 0 to 255.
PIXEL_MEAN = (122.771, 116.746, 104.094)
PIXEL_STD = (68.501, 66.632, 70.323)


@dataclass
class Tokens:
    """What OWL-ViT sees in the T patches of one image. Each proposes one object.

    A name's logit is (embeddings @ the name's embedding + shifts) * scales.

    Attributes:
        features: (T, F).
        boxes: (T, 4) as fractions of the image.
        embeddings: (T, E) of unit length, in the space of the names.
        shifts, scales: (T, 1).
        is_cut: (T,) whether the box ends where a panorama's tile does.
    """

    features: Tensor
    boxes: Tensor
    embeddings: Tensor
    shifts: Tensor
    scales: Tensor
    is_cut: Tensor


class OwlVit(nn.Module):
    """OWL-ViT's image tower and heads. A checkpoint holds only their checksum.

    Attributes:
        feature_dim, embedding_dim: F and E of `Tokens`.
        identity: the checksum of the weights.
    """

    mean: Tensor
    std: Tensor
    box_bias: Tensor

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.folder = _weights_folder(cfg.MODEL.OWL_VIT)
        self.precision = precision_from_config(cfg)
        self.is_bgr = cfg.INPUT.FORMAT == "BGR"
        model = _load(self.folder)
        self.side = model.config.vision_config.image_size
        self.feature_dim = model.config.vision_config.hidden_size
        self.embedding_dim = model.config.text_config.hidden_size
        self.tower = model.owlvit.vision_model
        use_wide_linears(self.tower)
        self.norm = model.layer_norm
        self.box_head = model.box_head
        self.class_head = model.class_head
        self.register_buffer("box_bias", model.box_bias, persistent=False)
        self.register_buffer("mean", torch.tensor(PIXEL_MEAN)[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(PIXEL_STD)[:, None, None], persistent=False)
        self.identity = checksum(self.parameters())
        self.register_state_dict_post_hook(_replace_weights_by_checksum)
        self.register_load_state_dict_pre_hook(_replace_checksum_by_weights)

    @torch.no_grad()
    def forward(self, image: Tensor) -> Tokens:
        """Encode one (3, H, W) image with values from 0 to 255."""
        tiles = cut_into_tiles(image.flip(0) if self.is_bgr else image, self.side)
        with autocast(self.precision, image.device, training=False):
            states = self.tower(pixel_values=(tiles.pixels - self.mean) / self.std)[0]

        with torch.autocast(image.device.type, enabled=False):
            states = self.tower.post_layernorm(states.float())
            features = self.norm(states[:, 1:] * states[:, :1])
            centres_and_sizes = (self.box_head(features) + self.box_bias).sigmoid()
            centres, sizes = centres_and_sizes[..., :2], centres_and_sizes[..., 2:]
            boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=2).clamp(0, 1)
            features = features.flatten(0, 1)
            return Tokens(
                features=features,
                boxes=tiles.place(boxes).flatten(0, 1),
                embeddings=F.normalize(self.class_head.dense0(features), dim=1),
                shifts=self.class_head.logit_shift(features),
                scales=F.elu(self.class_head.logit_scale(features)) + 1,
                is_cut=tiles.are_cut(boxes).flatten(),
            )

    @torch.no_grad()
    def embed_names(self, names: Sequence[str]) -> Tensor:
        """Return the (N, E) unit embeddings of N names, on the CPU."""
        parts = [torch.zeros(0, self.embedding_dim)]
        for start in range(0, len(names), NAMES_PER_BATCH):
            batch = names[start : start + NAMES_PER_BATCH]
            prompted = [self._embed([text.format(name) for name in batch]) for text in PROMPTS]
            parts.append(F.normalize(torch.stack(prompted).mean(dim=0), dim=1))
        return torch.cat(parts)

    def _embed(self, texts: list[str]) -> Tensor:
        tokenizer, model = self._text_tower
        length = model.config.text_config.max_position_embeddings
        inputs = tokenizer(
            texts, padding=True, truncation=True, max_length=length, return_tensors="pt"
        )
        with torch.autocast("cpu", enabled=False):
            pooled = model.text_model(inputs["input_ids"], inputs["attention_mask"]).pooler_output
            return F.normalize(model.text_projection(pooled), dim=1)

    @cached_property
    def _text_tower(self) -> tuple[Any, Any]:
        """Load the tokenizer and the text model. Only a name that is new needs them."""
        from transformers import CLIPTokenizer

        return CLIPTokenizer.from_pretrained(self.folder), _load(self.folder).owlvit


def _weights_folder(settings: CfgNode) -> Path:
    key = "MODEL.OWL_VIT.WEIGHTS"
    if settings.WEIGHTS == "hub":
        return hub_folder(settings.NAME, settings.REVISION, FILES, key=key)
    return local_folder(settings.WEIGHTS, FILES, key=key)


def _load(folder: Path) -> Any:
    """Return the whole model. Its file is mapped, so a tower costs nothing until it runs."""
    return load_transformers_model("OwlViTForObjectDetection", folder)


def _replace_weights_by_checksum(model: OwlVit, state: dict, prefix: str, *_: Any) -> None:
    for name, _weight in model.named_parameters():
        del state[prefix + name]
    state[f"{prefix}checksum"] = as_weight(model.identity)


def _replace_checksum_by_weights(model: OwlVit, state: dict, prefix: str, *_: Any) -> None:
    expected = state.pop(f"{prefix}checksum", None)
    if expected is not None and not torch.equal(expected.cpu(), as_weight(model.identity)):
        raise GPSNetError(
            f"the checkpoint was trained on another OWL-ViT than the one in {model.folder}; "
            "check MODEL.OWL_VIT"
        )
    state.update({prefix + name: weight for name, weight in model.named_parameters()})
