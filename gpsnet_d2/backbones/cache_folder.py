"""The folder of MODEL.FEATURE_CACHE, in which frozen models keep their outputs."""

import logging
import time
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor

from gpsnet_d2.backbones.checksum import checksum
from gpsnet_d2.files import replacing

_REPORT_SECONDS = 30

logger = logging.getLogger(__name__)

# Named tensors, in named groups.
Entry = dict[str, dict[str, Tensor]]


class CacheFolder:
    """Holds an entry for each image, until it reaches MODEL.FEATURE_CACHE.MAX_GB."""

    def __init__(self, cfg: CfgNode) -> None:
        self.path = Path(cfg.MODEL.FEATURE_CACHE.DIR).expanduser()
        used = sum(path.stat().st_size for path in self.path.glob("*.pt"))
        # The processes fill one folder, so each gets its share of the room.
        self.free_bytes = (cfg.MODEL.FEATURE_CACHE.MAX_GB * 1e9 - used) / comm.get_world_size()
        self._added_entries = 0
        self._added_bytes = 0
        self._next_report = 0.0

    def path_of(self, image: Tensor, context: str) -> Path:
        """Name an entry by its pixels and all else that decides it, so that it cannot be stale."""
        return self.path / f"{checksum([image], context)}.pt"

    def load(self, path: Path, device: torch.device) -> Entry | None:
        """Return None for an entry that is new, or was cut short by a power failure."""
        try:
            return torch.load(path, device, weights_only=True, mmap=True)
        except (OSError, EOFError, RuntimeError):
            return None

    def store(self, path: Path, entry: Entry) -> bool:
        """Save the entry if there is room, and return whether there is room for more."""
        if self.free_bytes <= 0:
            return False
        size = sum(tensor.nbytes for group in entry.values() for tensor in group.values())
        if size > self.free_bytes:
            return self._stop("it has reached MODEL.FEATURE_CACHE.MAX_GB")
        try:
            with replacing(path) as file:
                torch.save(entry, file)
                size = file.tell()
        except (OSError, RuntimeError) as error:
            return self._stop(str(error))
        self.free_bytes -= size
        self._report_progress(size)
        return self.free_bytes > 0

    def _stop(self, cause: str) -> bool:
        logger.warning("No more features are cached in %s: %s", self.path, cause)
        self.free_bytes = 0
        return False

    def _report_progress(self, size: int) -> None:
        self._added_entries += 1
        self._added_bytes += size
        if time.monotonic() < self._next_report:
            return
        self._next_report = time.monotonic() + _REPORT_SECONDS
        logger.info(
            "Filling the feature cache, which slows the first epoch: %s has %d new views, %.2f GB",
            self.path,
            self._added_entries,
            self._added_bytes / 1e9,
        )
