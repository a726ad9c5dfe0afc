"""Checkpoints that describe themselves, are written whole, and run no code when read."""

import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager

from gpsnet_d2.config import load_config
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import replacing
from gpsnet_d2.structures.vocabulary import Vocabulary

FORMAT_VERSION = 1
HEADER_KEY = "gpsnet"
# These belong to the machine that trained the model, so the reader's defaults apply.
_LOCAL_KEYS = (
    "OUTPUT_DIR",
    "MODEL.DEVICE",
    "MODEL.WEIGHTS",
    "MODEL.TIMM.WEIGHTS",
    "MODEL.FEATURE_CACHE",
    "MODEL.FINE_TUNE",
)
# All that the arrays in Detectron2's model zoo need.
_PICKLE_NAMES = {
    ("collections", "OrderedDict"),
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    *(
        (f"numpy.{core}.{module}", name)
        for core in ("core", "_core")
        for module, name in (
            ("multiarray", "_reconstruct"),
            ("multiarray", "scalar"),
            ("numeric", "_frombuffer"),
        )
    ),
}


def _portable(config_text: str) -> dict[str, Any]:
    config = yaml.safe_load(config_text)
    for key in _LOCAL_KEYS:
        *parents, last = key.split(".")
        node = config
        for parent in parents:
            node = node.get(parent, {})
        node.pop(last, None)
    return config


class Header:
    """The part of a checkpoint that describes its model. Add it as a checkpointable."""

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary) -> None:
        self.state = {
            "format_version": FORMAT_VERSION,
            "config": yaml.safe_dump(_portable(cfg.dump())),
            "objects": list(vocabulary.objects),
            "predicates": list(vocabulary.predicates),
        }

    def state_dict(self) -> dict[str, Any]:
        return self.state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A resumed run keeps its own config."""


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _PICKLE_NAMES:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return super().find_class(module, name)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """A .pth or .pkl file, or URL, as a dict with the weights under "model"."""
    local = PathManager.get_local_path(str(path).split("?matching_heuristics")[0])
    if not Path(local).is_file():
        raise GPSNetError(f"the checkpoint {path} does not exist")
    try:
        if local.endswith(".pkl"):
            with Path(local).open("rb") as file:
                content = _ArraysOnly(file, encoding="latin1").load()
        else:
            content = torch.load(local, "cpu", weights_only=True, mmap=zipfile.is_zipfile(local))
        content = content if "model" in content else {"model": content}
        version = content.get(HEADER_KEY, {}).get("format_version", FORMAT_VERSION)
    except Exception as error:
        cause = next((line for line in str(error).splitlines() if "GLOBAL" in line), error)
        raise GPSNetError(f"{path} is damaged, or holds more than weights: {cause}") from None
    if version > FORMAT_VERSION:
        raise GPSNetError(f"{path} has format version {version}, which needs a newer gpsnet_d2")
    return content


def vocabulary_of_checkpoint(path: str | Path) -> Vocabulary | None:
    """None for other people's weights, which name no classes."""
    header = read_checkpoint(path).get(HEADER_KEY)
    return Vocabulary(tuple(header["objects"]), tuple(header["predicates"])) if header else None


def config_from_checkpoint(path: str | Path) -> CfgNode:
    """The config that a checkpoint was trained with, ready to predict with it.

    The class names are in MODEL.OBJECT_NAMES and MODEL.PREDICATE_NAMES.
    """
    if (header := read_checkpoint(path).get(HEADER_KEY)) is None:
        raise GPSNetError(
            f"{path} holds no config: it was not written by train_net.py, "
            "or by a trainer with FrequencyPriorHook"
        )
    cfg = load_config(None)
    cfg.set_new_allowed(True)  # keys of another Detectron2, or of the user's own modules
    try:
        cfg.merge_from_other_cfg(CfgNode(_portable(header["config"])))
    except (ValueError, yaml.YAMLError) as error:
        raise GPSNetError(f"{path}: its config is damaged: {error}") from None
    cfg.set_new_allowed(False)
    cfg.MODEL.WEIGHTS = str(path)
    cfg.MODEL.TIMM.WEIGHTS = ""  # they are in the checkpoint
    cfg.MODEL.OBJECT_NAMES, cfg.MODEL.PREDICATE_NAMES = header["objects"], header["predicates"]
    return cfg


class SceneGraphCheckpointer(DetectionCheckpointer):
    """After a load, `missing` names the weights that the file did not supply."""

    missing: list[str] | None = None

    def save(self, name: str, **extras: Any) -> None:
        if not (self.save_dir and self.save_to_disk):
            return
        content = {key: part.state_dict() for key, part in self.checkpointables.items()}
        path = Path(self.save_dir, f"{name}.pth")
        self.logger.info("Saving checkpoint to %s", path)
        with replacing(path) as file:
            torch.save({"model": self.model.state_dict(), **content, **extras}, file)
            file.flush()
            os.fsync(file.fileno())
        with replacing(path.with_name("last_checkpoint")) as file:
            file.write(path.name.encode())

    def load(self, path: str, *args: Any, **kwargs: Any) -> Any:
        if path:
            read_checkpoint(path)  # refuses what the stock reader would execute
        return super().load(path, *args, **kwargs)

    def _load_model(self, checkpoint: dict[str, Any]) -> Any:
        has_head = any(".relation_head." in key for key in checkpoint["model"])
        incompatible = super()._load_model(checkpoint)
        self.missing = list(incompatible.missing_keys)
        if not has_head:  # a detector is a usual start, and deserves no warning
            ours = ("roi_heads.relation_head.", "roi_heads.record.")
            incompatible.missing_keys[:] = [key for key in self.missing if not key.startswith(ours)]
        return incompatible
