"""Fetching published weights from the Hugging Face hub, and building timm's models with them."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import timm
from huggingface_hub import (
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from safetensors import SafetensorError
from torch import nn
from torch.overrides import TorchFunctionMode

from gpsnet_d2.errors import GPSNetError

_TIMM_FILE = "model.safetensors"
# Checkpoints hold only a checksum of these frozen weights, so a new upload must not reach them.
_TIMM_REVISIONS = {
    "timm/vit_base_patch14_reg4_dinov2.lvd142m": "3b06466a5548c52b8b98822e1390987695fcbf82",
    "timm/vit_small_patch14_reg4_dinov2.lvd142m": "c04b5193082a8d5b0c4856c7937384a48136c5de",
}
_RANDOM_FILLS = {"uniform_", "normal_", "erfinv_", "kaiming_uniform_", "kaiming_normal_"}


class _NoRandomWeights(TorchFunctionMode):
    """Skips drawing weights that a strict load replaces. It takes seconds in a large model."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        tensor = args[0] if args else kwargs.get("tensor")
        if isinstance(tensor, nn.Parameter) and function.__name__ in _RANDOM_FILLS:
            return tensor
        return function(*args, **kwargs)


def hub_folder(repository: str, revision: str, files: Sequence[str], *, key: str) -> Path:
    """Return the local folder that holds a model's `files`, which are downloaded once.

    Args:
        revision: a commit's hash, wherever a checkpoint depends on these exact weights.
        key: the config key that names a local copy instead.
    """
    cached = [try_to_load_from_cache(repository, name, revision=revision) for name in files]
    if all(isinstance(path, str) for path in cached):  # the network is not asked again
        return Path(str(cached[0])).parent
    try:
        # Without a network this fails at once, where the download would try for a minute.
        urls = [hf_hub_url(repository, name, revision=revision) for name in files]
        size = sum(get_hf_file_metadata(url).size or 0 for url in urls)
        print(f"Downloading {repository} ({size / 1e6:.0f} MB), once", file=sys.stderr)
        paths = [hf_hub_download(repository, name, revision=revision) for name in files]
    except Exception as error:  # the hub and its HTTP client raise their own kinds
        raise GPSNetError(
            f"could not download {repository}: {error}\nIt is needed once. Without a network, copy "
            f"{', '.join(files)} from huggingface.co/{repository}/tree/{revision}, and give their "
            f"path as {key} (to a `gpsnet` command, as `--set {key} PATH`)."
        ) from None
    return Path(paths[0]).parent


def local_folder(name: str, files: Sequence[str], *, key: str) -> Path:
    """Return a user's own copy of a model's `files`, which the config's `key` names."""
    folder = Path(name).expanduser()
    for file in files:
        if not (folder / file).is_file():
            raise GPSNetError(
                f"{key}: {folder / file} does not exist. The folder must hold {', '.join(files)}"
            )
    return folder


def _timm_weights(repository: str) -> str:
    revision = _TIMM_REVISIONS.get(repository, "main")
    folder = hub_folder(repository, revision, [_TIMM_FILE], key="MODEL.TIMM.WEIGHTS")
    return str(folder / _TIMM_FILE)


def create_timm_model(name: str, weights: str, **options: Any) -> Any:
    """Build a timm model. `weights` is "hub", a local file, or "" for random ones."""
    if not timm.is_model(name):
        raise GPSNetError(f"MODEL.TIMM.NAME: timm has no model {name!r}")
    if weights not in ("", "hub"):
        if not Path(weights).is_file():
            raise GPSNetError(f"MODEL.TIMM.WEIGHTS: {weights} does not exist")
        options["pretrained_cfg_overlay"] = {"file": weights}
    try:
        source = timm.get_pretrained_cfg(name) if weights == "hub" else None
        if source and source.hf_hub_id and not source.hf_hub_filename:
            path = _timm_weights(source.hf_hub_id)
            options["pretrained_cfg_overlay"] = {"file": path, "custom_load": False}
        with _NoRandomWeights() if weights else nullcontext():
            return timm.create_model(name, pretrained=bool(weights), **options)
    except (OSError, RuntimeError, SafetensorError, UnpicklingError) as error:
        raise GPSNetError(f"could not load {name} from {weights!r}: {error}") from None


def load_transformers_model(class_name: str, folder: Path) -> Any:
    """Load a frozen transformers model, or one tower of it, from a folder, without its reports."""
    import transformers  # it takes seconds, which other models should not pay
    from transformers.utils import logging

    verbosity, shows_progress = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        model, report = getattr(transformers, class_name).from_pretrained(
            folder, use_safetensors=True, output_loading_info=True
        )
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        raise GPSNetError(f"could not load {class_name} from {folder}: {error}") from None
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress:
            logging.enable_progress_bar()
    if report["missing_keys"]:
        raise GPSNetError(f"{folder} is no {class_name}: it lacks {min(report['missing_keys'])}")
    return model.requires_grad_(False).eval()
