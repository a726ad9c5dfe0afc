"""Reading config files and overrides."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager

from gpsnet_d2.config.devices import warn_about_an_unusable_gpu
from gpsnet_d2.config.keys import add_gpsnet_config
from gpsnet_d2.errors import GPSNetError, nearest
from gpsnet_d2.files import read_text
from gpsnet_d2.user_modules import add_user_keys

MAX_WORKERS = 4


def load_config(path: str | Path | None, overrides: Sequence[Any] = ()) -> CfgNode:
    """Merge the defaults, then the file, then KEY VALUE pairs. This runs no code from them."""
    cfg = get_cfg()
    add_gpsnet_config(cfg)
    add_user_keys(cfg)
    warn_about_an_unusable_gpu()
    # On a small machine, loading processes would take their cores from the model.
    cores_per_worker = 4 if cfg.MODEL.DEVICE == "cpu" else 2
    cfg.DATALOADER.NUM_WORKERS = min((os.cpu_count() or 1) // cores_per_worker, MAX_WORKERS)
    if path:
        _merge_file(cfg, str(path))
    apply_overrides(cfg, overrides)
    return cfg


def apply_overrides(cfg: CfgNode, overrides: Sequence[Any]) -> None:
    """Merge KEY, VALUE pairs. A whole number will do for a float, and one data set for a list."""
    keys, values = overrides[::2], overrides[1::2]
    for key in keys:
        if str(key).startswith("--"):
            raise GPSNetError(f"the option {key} must come before the KEY VALUE pairs")
    if len(keys) != len(values):
        raise GPSNetError(f"overrides come in KEY VALUE pairs, not {list(overrides)}")
    for key, value in zip(keys, values, strict=True):
        _set(cfg, key, value)


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a config's values by their dotted keys, with tuples as lists."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = _with_lists(value)
    return flat


def _with_lists(value: Any) -> Any:
    return [_with_lists(item) for item in value] if isinstance(value, tuple | list) else value


def _set(cfg: CfgNode, key: str, value: Any) -> None:
    """Files and overrides both go through here, so that they accept the same values."""
    current: Any = cfg
    for name in str(key).split("."):
        if not (isinstance(current, dict) and name in current):
            raise GPSNetError(f"there is no config key {key}; {nearest(str(key), flatten(cfg))}")
        current = current[name]
    if isinstance(current, dict):
        if value is None:  # a YAML section whose lines are all commented out
            return
        raise GPSNetError(f"{key} is a section; set one of its keys, such as {next(iter(current))}")
    for candidate in _readings(key, value, current):
        try:
            cfg.merge_from_list([key, candidate])
            return
        except (AssertionError, TypeError, ValueError):
            continue
    raise GPSNetError(f"{key} takes a value like {current!r}, not {value!r}")


def _readings(key: str, value: Any, current: Any) -> Iterator[Any]:
    """Yield what `value` can mean for a key that now holds `current`, the likeliest first."""
    if value in (None, "None") and current is not None:  # yacs would take it for any key
        return
    yield value
    if isinstance(value, bool):
        return
    if isinstance(current, str) and isinstance(value, str | int | Path):
        yield repr(str(value))  # such as a folder called 2024
    elif isinstance(current, tuple) and key.startswith("DATASETS."):
        if isinstance(value, str | Path) and not str(value).startswith(("(", "[")):
            yield (str(value),)
    elif type(current) in (int, float):
        try:
            number = float(value)
        except (TypeError, ValueError):
            return
        yield int(number) if isinstance(current, int) and number.is_integer() else number


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps only the last value of a repeated key."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        first_lines: dict[str, int] = {}
        for key, _ in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in first_lines:
                raise GPSNetError(
                    f"line {line}: {name} is already on line {first_lines[name]}; join the two"
                )
            first_lines[name] = line
        return super().construct_mapping(node, deep)


def _merge_file(cfg: CfgNode, path: str, inheritors: tuple[Path, ...] = ()) -> None:
    """Merge the files that `path` names in _BASE_, then its own keys."""
    local = Path(PathManager.get_local_path(path)).expanduser()
    text = read_text(local)
    try:
        if local.resolve() in inheritors:
            raise GPSNetError("it is its own _BASE_")
        settings = yaml.load(text, _UniqueKeyLoader)
        if not isinstance(settings, dict):
            raise GPSNetError("a config is a YAML mapping of keys to values")
        if settings.pop("VERSION", cfg.VERSION) != cfg.VERSION:
            raise GPSNetError(f"only configs of Detectron2's VERSION {cfg.VERSION} are read")
        bases = settings.pop("_BASE_", [])
        for base in bases if isinstance(bases, list) else [bases]:
            _merge_file(cfg, _base_path(path, str(base)), (*inheritors, local.resolve()))
        for key, value in _leaves(settings):
            _set(cfg, key, value)
    except (GPSNetError, RecursionError, yaml.YAMLError) as error:
        raise GPSNetError(f"{path}: {error}") from None


def _base_path(path: str, base: str) -> str:
    if base.startswith(("/", "~")) or "://" in base:
        return base
    return os.path.join(os.path.dirname(path), base)  # noqa: PTH118, PTH120  # it may be a URL


def _leaves(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if "." in str(name):  # or one key could be set twice, in two spellings
            raise GPSNetError(f"write {name} as nested sections, one on each line")
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
