"""Keeping OWL-ViT's tokens on disk, so that only the first epoch pays for the encoder."""

from detectron2.config import CfgNode
from torch import Tensor

from gpsnet_d2.backbones.cache_folder import CacheFolder
from gpsnet_d2.layers.precision import compute_dtype
from gpsnet_d2.open_vocabulary.owl_vit import OwlVit, Tokens

# These make up nearly all of an entry, and are stored in half precision.
_WIDE_FIELDS = ("features", "embeddings")


class TokenCache:
    """Runs the encoder only on images whose tokens are not in the folder."""

    def __init__(self, cfg: CfgNode) -> None:
        self.folder = CacheFolder(cfg)

    def __call__(self, encoder: OwlVit, image: Tensor) -> Tokens:
        """Return the tokens of a (3, H, W) image."""
        dtype = compute_dtype(encoder.precision, image.device, training=False)
        path = self.folder.path_of(image, f"tokens{encoder.identity}{encoder.is_bgr}{dtype}")
        entry = self.folder.load(path, image.device)
        if entry is None:
            computed = vars(encoder(image))
            entry = {"tokens": computed | {name: computed[name].half() for name in _WIDE_FIELDS}}
            self.folder.store(path, entry)
        stored = entry["tokens"]
        return Tokens(**stored | {name: stored[name].float() for name in _WIDE_FIELDS})
