"""timm's models as Detectron2 backbones."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from torch import Tensor, nn
from torch.nn import functional as F

from gpsnet_d2.backbones.checksum import as_weight, checksum
from gpsnet_d2.backbones.pretrained import create_timm_model
from gpsnet_d2.errors import GPSNetError, one_of
from gpsnet_d2.layers.attention import AttentionByHead

TRANSFORMER_STRIDE = 16


class TimmBackbone(Backbone):
    """A timm CNN or plain vision transformer, whose map of stride 2^k is named `c<k>`.

    Args:
        blocks: the blocks of a transformer whose outputs are joined into its map.
        freeze_at: freeze everything up to the map of stride 2^freeze_at.
        save_weights: if False, the state dict holds only their checksum.
        input_format, pixel_mean, pixel_std: how the meta-architecture prepares its images.
            They are converted to what the timm model was trained on.
    """

    @configurable
    def __init__(
        self,
        *,
        name: str,
        weights: str,
        out_features: Sequence[str],
        blocks: Sequence[int],
        freeze_at: int,
        train_norm: bool,
        save_weights: bool,
        input_format: str,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
    ) -> None:
        super().__init__()
        with torch.device("meta"):
            stages = create_timm_model(name, "", features_only=True).feature_info.info
        strides = [stage["reduction"] for stage in stages]
        self.patch_size = strides[0] if len(set(strides)) == 1 else None
        if self.patch_size:
            strides = [TRANSFORMER_STRIDE] * len(stages)
        self._stage_of = {f"c{int(math.log2(stride))}": i for i, stride in enumerate(strides)}
        self._out_features = [
            one_of("MODEL.TIMM.OUT_FEATURES", feature, self._stage_of) for feature in out_features
        ]
        chosen = {feature: self._stage_of[feature] for feature in out_features}
        self._out_feature_strides = {key: strides[i] for key, i in chosen.items()}
        self._out_feature_channels = {key: stages[i]["num_chs"] for key, i in chosen.items()}

        if self.patch_size:
            self.model = create_timm_model(name, weights, num_classes=0, dynamic_img_size=True)
            depth = len(self.model.blocks)
            if not blocks or not all(-depth <= block < depth for block in blocks):
                raise GPSNetError(f"MODEL.TIMM.BLOCKS is {blocks}, but {name} has {depth} blocks")
            self.blocks = sorted({block % depth for block in blocks})
            self._out_feature_channels[out_features[0]] *= len(self.blocks)
        else:
            needed = range(max(chosen.values()) + 1)
            self.model = create_timm_model(name, weights, features_only=True, out_indices=needed)
        self.train_norm = train_norm
        self._freeze(sum(stride <= 2**freeze_at for stride in strides) if freeze_at else 0)
        self._set_input_conversion(input_format, pixel_mean, pixel_std)
        self.name, self.checksum = name, None
        if not save_weights:
            if any(parameter.requires_grad for parameter in self.parameters()):
                raise GPSNetError("MODEL.TIMM.SAVE_WEIGHTS False needs MODEL.BACKBONE.FREEZE_AT 5")
            self.checksum = self._weights_checksum()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "name": cfg.MODEL.TIMM.NAME,
            "weights": cfg.MODEL.TIMM.WEIGHTS,
            "out_features": cfg.MODEL.TIMM.OUT_FEATURES,
            "blocks": cfg.MODEL.TIMM.BLOCKS,
            "freeze_at": cfg.MODEL.BACKBONE.FREEZE_AT,
            "train_norm": cfg.MODEL.TIMM.TRAIN_NORM,
            "save_weights": cfg.MODEL.TIMM.SAVE_WEIGHTS,
            "input_format": one_of("INPUT.FORMAT", cfg.INPUT.FORMAT, ("BGR", "RGB")),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    def _weights_checksum(self) -> Tensor:
        return as_weight(checksum(self.model.state_dict().values()))

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """With `save_weights` off, the checksum stands for the weights."""
        state = super().state_dict(*args, **kwargs)
        if self.checksum is not None:
            prefix = kwargs.get("prefix", "")
            for key in [key for key in state if key.startswith(f"{prefix}model.")]:
                del state[key]
            state[f"{prefix}checksum"] = self.checksum
        return state

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        weights = self.model.state_dict(prefix=f"{prefix}model.")
        expected = state.pop(f"{prefix}checksum", None)
        loaded = [state[key] for key in weights if key in state]
        if expected is not None:
            actual = self._weights_checksum() if self.checksum is None else self.checksum
            if not torch.equal(expected.cpu(), actual):
                raise GPSNetError(
                    f"the checkpoint leaves out its backbone, and was trained on other weights "
                    f"than this {self.name} has; check MODEL.TIMM.NAME and MODEL.TIMM.WEIGHTS"
                )
            state.update(weights)
        elif self.checksum is not None and loaded:
            if checksum(loaded) != checksum(weights.values()):
                raise GPSNetError(
                    "MODEL.TIMM.SAVE_WEIGHTS False would lose the checkpoint's backbone, "
                    "which differs from MODEL.TIMM.WEIGHTS"
                )
        super()._load_from_state_dict(state, prefix, *args)

    def _freeze(self, num_stages: int) -> None:
        if num_stages and self.patch_size:
            self.model.requires_grad_(False)
        elif num_stages:
            # Whatever a stage's output depends on comes before it, in any architecture.
            with torch.enable_grad():
                self.model.eval()(torch.zeros(1, 3, 64, 64))[:num_stages][-1].sum().backward()
            for parameter in self.model.parameters():
                parameter.requires_grad_(parameter.grad is None)
            self.model.zero_grad()
        if not self.train_norm:
            for norm in self._batch_norms():
                norm.requires_grad_(False)
        self.train()

    def _batch_norms(self) -> list[nn.BatchNorm2d]:
        return [module for module in self.model.modules() if isinstance(module, nn.BatchNorm2d)]

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        self.model.train(mode and any(p.requires_grad for p in self.model.parameters()))
        for norm in self._batch_norms():
            norm.train(mode and norm.weight.requires_grad)
        return self

    def _set_input_conversion(
        self, input_format: str, pixel_mean: Sequence[float], pixel_std: Sequence[float]
    ) -> None:
        self.is_bgr = input_format == "BGR"
        order = [2, 1, 0] if self.is_bgr else [0, 1, 2]
        mean, std = torch.tensor(pixel_mean)[order], torch.tensor(pixel_std)[order]
        timm_mean, timm_std = (
            255 * torch.tensor(self.model.pretrained_cfg[key]) for key in ("mean", "std")
        )
        scale, shift = std / timm_std, (mean - timm_mean) / timm_std
        self.converts_input = bool((scale - 1).abs().max() > 1e-4 or shift.abs().max() > 1e-4)
        self.register_buffer("input_scale", scale.view(3, 1, 1), persistent=False)
        self.register_buffer("input_shift", shift.view(3, 1, 1), persistent=False)

    @property
    def size_divisibility(self) -> int:
        return max(self._out_feature_strides.values())

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Return the (B, C, H / stride, W / stride) maps of (B, 3, H, W) images, by name."""
        if self.is_bgr:
            images = images.flip(1)
        if self.converts_input:
            images = images * self.input_scale + self.input_shift
        if not self.patch_size:
            maps = self.model(images)
            return {name: maps[self._stage_of[name]] for name in self._out_features}
        # Detectron2 needs strides that are powers of two, so 16 pixels become one patch.
        rows, columns = (side // TRANSFORMER_STRIDE for side in images.shape[2:])
        size = (rows * self.patch_size, columns * self.patch_size)
        images = F.interpolate(images, size, mode="bilinear", antialias=True)
        with AttentionByHead():
            outputs = self.model.forward_intermediates(
                images, self.blocks, norm=True, output_fmt="NLC", intermediates_only=True
            )
        tokens = torch.cat(outputs, dim=2).unflatten(1, (rows, columns))
        return {self._out_features[0]: tokens.permute(0, 3, 1, 2)}

    def extra_repr(self) -> str:
        """The feature cache tells backbones apart by their text."""
        return f"blocks={self.blocks}" if self.patch_size else ""


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    return TimmBackbone(cfg)


@BACKBONE_REGISTRY.register()
def build_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """`p<k>` for each `c<k>` of MODEL.TIMM.OUT_FEATURES, and p6 above a p5."""
    features = cfg.MODEL.TIMM.OUT_FEATURES
    return FPN(
        bottom_up=TimmBackbone(cfg),
        in_features=features,
        out_channels=cfg.MODEL.FPN.OUT_CHANNELS,
        norm=cfg.MODEL.FPN.NORM,
        top_block=LastLevelMaxPool() if features[-1] == "c5" else None,
        fuse_type=cfg.MODEL.FPN.FUSE_TYPE,
    )
