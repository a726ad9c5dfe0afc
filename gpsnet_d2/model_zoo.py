"""The shipped configs, by their path under configs/ without `.yaml`."""

from pathlib import Path
from typing import IO, Any

import torch
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathHandler, PathManager

from gpsnet_d2.config import load_config
from gpsnet_d2.errors import GPSNetError, one_of
from gpsnet_d2.files import RESOURCES

_PACKAGE = Path(__file__).parent
# Inside the package once installed; beside it in a checkout.
_CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
STARTER_WEIGHTS = "gpsnet://starter.pth"


class _ShippedFiles(PathHandler):
    """Lets a config name a file of this package, wherever that is installed."""

    def _get_supported_prefixes(self) -> list[str]:
        return ["gpsnet://"]

    def _get_local_path(self, path: str, **_: Any) -> str:
        return str(RESOURCES / path.removeprefix("gpsnet://"))

    def _open(self, path: str, mode: str = "r", **_: Any) -> IO[Any]:
        return Path(self._get_local_path(path)).open(mode)


PathManager.register_handler(_ShippedFiles())


def list_configs() -> list[str]:
    paths = (path for path in _CONFIGS.rglob("*.yaml") if path.parent.name != "base")
    return sorted(path.relative_to(_CONFIGS).with_suffix("").as_posix() for path in paths)


def get_config_file(name: str) -> str:
    name = one_of("the config", name.removesuffix(".yaml"), list_configs())
    return str(_CONFIGS / f"{name}.yaml")


def get_config(name: str, trained: bool = False) -> CfgNode:
    cfg = load_config(get_config_file(name))
    if trained:
        if name.removesuffix(".yaml") != "starter":
            raise GPSNetError(
                f"no trained weights ship for {name!r}; train it, then use config_from_checkpoint"
            )
        header = torch.load(
            PathManager.get_local_path(STARTER_WEIGHTS), weights_only=True, mmap=True
        )["gpsnet"]
        cfg.MODEL.OBJECT_NAMES, cfg.MODEL.PREDICATE_NAMES = header["objects"], header["predicates"]
        cfg.MODEL.WEIGHTS, cfg.MODEL.FEATURE_CACHE.DIR = STARTER_WEIGHTS, ""
    return cfg
