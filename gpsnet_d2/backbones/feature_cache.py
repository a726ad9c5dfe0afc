"""Keeping what a frozen backbone and RPN compute on disk."""

from collections.abc import Callable

import torch
from detectron2.config import CfgNode
from detectron2.modeling import Backbone
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from gpsnet_d2.backbones.cache_folder import CacheFolder, Entry
from gpsnet_d2.backbones.checksum import checksum
from gpsnet_d2.backbones.neck import Neck
from gpsnet_d2.compat import output_names, tensor_revision, with_submodule
from gpsnet_d2.errors import GPSNetError

# The parts of cfg.MODEL that can change the outputs without changing the weights.
_SETTINGS = ("PIXEL_MEAN", "PIXEL_STD", "RESNETS", "FPN")
_RPN_SETTINGS = ("ANCHOR_GENERATOR", "PROPOSAL_GENERATOR", "RPN")


def _is_frozen(module: nn.Module) -> bool:
    return not any(parameter.requires_grad for parameter in module.parameters())


def _split(backbone: Backbone) -> tuple[Backbone, nn.Module]:
    """Return the frozen trunk, and what follows it."""
    # Behind a neck, which is cheap, the entries serve the detector's stage and the relations'.
    if _is_frozen(backbone) and not isinstance(backbone, Neck):
        return backbone, nn.Identity()
    if not (hasattr(backbone, "bottom_up") and _is_frozen(backbone.bottom_up)):
        raise GPSNetError(
            "MODEL.FEATURE_CACHE needs a frozen backbone: "
            "set MODEL.FREEZE, or MODEL.BACKBONE.FREEZE_AT 5"
        )
    # The same layers, taking the trunk's maps in place of an image.
    return backbone.bottom_up, with_submodule(backbone, "bottom_up", nn.Identity())


def _stack(maps: list[Tensor]) -> Tensor:
    """Join (1, C, H_i, W_i) maps into (B, C, H, W), channels last and padded with zeros."""
    height, width = (max(level.shape[axis] for level in maps) for axis in (2, 3))
    paddings = [(0, 0, 0, width - level.shape[3], 0, height - level.shape[2]) for level in maps]
    rows = [F.pad(x.permute(0, 2, 3, 1), pad) for x, pad in zip(maps, paddings, strict=True)]
    return torch.cat(rows).permute(0, 3, 1, 2)


class FeatureCache:
    """Runs a backbone, reading the output of its frozen part from a folder where it can.

    Once the folder is full, further images are computed each time.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self.folder = CacheFolder(cfg)
        self.settings = f"{cfg.INPUT.FORMAT}{[str(cfg.MODEL[key]) for key in _SETTINGS]}"
        self.rpn_settings = str([str(cfg.MODEL[key]) for key in _RPN_SETTINGS])
        self.views_recur_flipped = (
            cfg.INPUT.RANDOM_FLIP == "horizontal"
            and not cfg.INPUT.CROP.ENABLED
            and len(set(cfg.INPUT.MIN_SIZE_TRAIN)) == 1
        )
        self._digests: dict[str, tuple[list[tuple[int, int]], str]] = {}

    def __call__(
        self,
        backbone: Backbone,
        frozen_rpn: nn.Module | None,
        images: list[Tensor],
        prepare: Callable[[Tensor], Tensor],
        training: bool,
    ) -> tuple[dict[str, Tensor], list[Instances] | None]:
        """Return the batch's features, and the proposals of a `frozen_rpn`.

        Args:
            prepare: turns one (3, H, W) image into the backbone's (1, 3, H', W') input.
        """
        trunk, neck = _split(backbone)
        if trunk is not backbone:
            frozen_rpn = None
        device, dtype = next(trunk.parameters()).device, torch.float32
        if torch.is_autocast_enabled(device.type):
            dtype = torch.get_autocast_dtype(device.type)
        context = f"{device.type}{dtype}{torch.__version__}{backbone.size_divisibility}"
        context += self._identify(trunk, self.settings)
        if frozen_rpn is not None:
            context += self._identify(frozen_rpn, self.rpn_settings)

        @torch.no_grad()
        def compute(image: Tensor) -> Entry:
            maps = {name: level.to(dtype) for name, level in trunk(prepare(image)).items()}
            if frozen_rpn is None:
                return {"maps": maps}
            (found,), _ = frozen_rpn(ImageList(torch.empty(0), [image.shape[1:]]), maps)
            proposals = {"boxes": found.proposal_boxes.tensor, "logits": found.objectness_logits}
            return {"maps": maps, "proposals": proposals}

        entries: list[Entry] = []
        for image in images:
            path = self.folder.path_of(image, context)
            entry = self.folder.load(path, device)
            if entry is None:
                entry = compute(image)
                has_room = self.folder.store(path, entry)
                # A later epoch will want the mirror image. This way the first fills the cache.
                if has_room and training and self.views_recur_flipped:
                    mirror = image.flip(2)
                    mirror_path = self.folder.path_of(mirror, context)
                    if not mirror_path.exists():
                        self.folder.store(mirror_path, compute(mirror))
            entries.append(entry)

        maps = [entry["maps"] for entry in entries]
        features = neck({name: _stack([levels[name] for levels in maps]) for name in maps[0]})
        if frozen_rpn is None:
            return features, None
        return features, [
            Instances(
                tuple(image.shape[1:]),
                proposal_boxes=Boxes(entry["proposals"]["boxes"]),
                objectness_logits=entry["proposals"]["logits"],
            )
            for image, entry in zip(images, entries, strict=True)
        ]

    def _identify(self, module: nn.Module, settings: str) -> str:
        """Hash the module, again whenever one of its weights has been written to."""
        weights = [*module.parameters(), *module.buffers()]
        versions = [tensor_revision(weight) for weight in weights]
        if settings not in self._digests or self._digests[settings][0] != versions:
            outputs = output_names(module)
            self._digests[settings] = versions, checksum(weights, f"{settings}{module}{outputs}")
        return self._digests[settings][1]
