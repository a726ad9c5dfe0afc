"""Keeping a frozen backbone's features on disk."""

import copy
import hashlib
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from detectron2.modeling import FPN, Backbone
from torch import Tensor, nn
from torch.nn import functional as F

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import replacing


def _digest(tensors: Iterable[Tensor], context: str) -> str:
    digest = hashlib.sha256(context.encode())
    for tensor in tensors:
        digest.update(f"{tensor.shape}{tensor.dtype}".encode())
        digest.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def _is_frozen(module: nn.Module) -> bool:
    return not any(parameter.requires_grad for parameter in module.parameters())


class FeatureCache:
    """Runs a backbone, reading the output of its frozen part from a folder where it can.

    An entry's name is a hash of the image's pixels, the weights and the settings, so it cannot
    be stale. Once the folder holds `max_bytes`, further images are computed each time.
    """

    def __init__(self, folder: str, max_bytes: float, settings: str) -> None:
        self.folder = Path(folder).expanduser()
        self.settings = settings
        self.free_bytes = max_bytes - sum(path.stat().st_size for path in self.folder.glob("*.pt"))
        self._weight_versions: list[tuple[int, int]] = []
        self._weight_digest = ""

    def __call__(
        self, backbone: Backbone, images: list[Tensor], prepare: Callable[[Tensor], Tensor]
    ) -> dict[str, Tensor]:
        """`prepare` turns one (3, H, W) image into the backbone's (1, 3, H', W') input."""
        trunk, neck = self._split(backbone)
        device = next(trunk.parameters()).device
        dtype = torch.float32
        if torch.is_autocast_enabled(device.type):
            dtype = torch.get_autocast_dtype(device.type)
        context = f"{self._identify(trunk)}{device.type}{dtype}{torch.__version__}"
        entries = []
        for image in images:
            path = self.folder / f"{_digest([image], context)}.pt"
            try:
                maps = torch.load(path, map_location=device, weights_only=True)
            except (OSError, EOFError, RuntimeError):  # new, or cut short by a power failure
                with torch.no_grad():
                    maps = {name: level.to(dtype) for name, level in trunk(prepare(image)).items()}
                self._store(path, maps)
            entries.append(maps)
        return neck({name: _stack([entry[name] for entry in entries]) for name in entries[0]})

    @staticmethod
    def _split(backbone: Backbone) -> tuple[nn.Module, nn.Module]:
        if _is_frozen(backbone):
            return backbone, nn.Identity()
        if not (isinstance(backbone, FPN) and _is_frozen(backbone.bottom_up)):
            raise GPSNetError(
                "MODEL.FEATURE_CACHE needs a frozen backbone: "
                "set MODEL.FREEZE, or MODEL.BACKBONE.FREEZE_AT 5"
            )
        # The same pyramid layers, taking the trunk's maps in place of an image.
        neck = copy.copy(backbone)
        neck._modules = {**backbone._modules, "bottom_up": nn.Identity()}
        return backbone.bottom_up, neck

    def _identify(self, trunk: Backbone) -> str:
        weights = [*trunk.parameters(), *trunk.buffers()]
        versions = [(weight.data_ptr(), weight._version) for weight in weights]
        if versions != self._weight_versions:
            self._weight_versions = versions
            self._weight_digest = _digest(weights, f"{self.settings}{trunk}{trunk.output_shape()}")
        return self._weight_digest

    def _store(self, path: Path, maps: dict[str, Tensor]) -> None:
        if (size := sum(level.nbytes for level in maps.values())) > self.free_bytes:
            return
        self.free_bytes -= size
        try:
            with replacing(path) as file:
                torch.save(maps, file)
        except (OSError, RuntimeError) as error:
            logging.getLogger(__name__).warning("No more features are cached: %s", error)
            self.free_bytes = 0


def _stack(maps: list[Tensor]) -> Tensor:
    """(1, C, H_i, W_i) each -> (B, C, H, W), padded with zeros."""
    height, width = (max(level.shape[axis] for level in maps) for axis in (2, 3))
    rows = [
        F.pad(
            level.permute(0, 2, 3, 1), (0, 0, 0, width - level.shape[3], 0, height - level.shape[2])
        )
        for level in maps
    ]
    return torch.cat(rows).permute(0, 3, 1, 2)
