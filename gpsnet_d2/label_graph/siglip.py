"""The frozen SigLIP 2, which embeds images and texts in one space."""

import hashlib
import logging
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from gpsnet_d2.backbones.pretrained import hub_folder, load_transformers_model, local_folder
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import replacing, user_cache
from gpsnet_d2.layers.precision import autocast, compute_dtype, precision_from_config

REPOSITORY = "google/siglip2-base-patch16-224"
# Checkpoints leave these weights out, so they must never change.
REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
FILES = ("config.json", "model.safetensors", "tokenizer.json")
# The model reads a text's last token, and was trained with all texts padded to this length.
TEXT_TOKENS = 64
TEXT_BATCH = 16


class SigLIP:
    """Loads each of its two towers only when that is needed.

    It is no `nn.Module`, so its weights stay out of checkpoints and optimizers.
    """

    def __init__(self, cfg: CfgNode) -> None:
        if cfg.INPUT.FORMAT != "RGB":
            raise GPSNetError("MODEL.LABEL_GRAPH.PROMPT needs INPUT.FORMAT RGB")
        self.local_copy = cfg.MODEL.LABEL_GRAPH.SIGLIP_FOLDER
        self.device = torch.device(cfg.MODEL.DEVICE)
        self.precision = precision_from_config(cfg)
        self.dtype = compute_dtype(self.precision, self.device, training=False)

    @cached_property
    def folder(self) -> Path:
        key = "MODEL.LABEL_GRAPH.SIGLIP_FOLDER"
        if self.local_copy:
            return local_folder(self.local_copy, FILES, key=key)
        return hub_folder(REPOSITORY, REVISION, FILES, key=key)

    @cached_property
    def image_tower(self) -> Any:
        tower = load_transformers_model("SiglipVisionModel", self.folder)
        return tower.to(self.device, self.dtype)

    @torch.no_grad()
    def embed_images(self, images: Tensor) -> Tensor:
        """Map (B, 3, H, W) uint8 RGB to (B, D) vectors of length 1."""
        side = self.image_tower.config.image_size
        if images.shape[2:] != (side, side):
            raise GPSNetError(f"MODEL.LABEL_GRAPH.PROMPT needs INPUT.MIN_SIZE_TEST {side}")
        pixels = (images.to(self.device) - 127.5) / 127.5
        embeddings = self.image_tower(pixel_values=pixels.to(self.dtype)).pooler_output
        return F.normalize(embeddings.float(), dim=1)

    def embed_texts(self, texts: list[str]) -> Tensor:
        """Map N texts to (N, D) vectors of length 1, which the user's cache keeps."""
        weights = (self.folder / "model.safetensors").resolve()
        identity = (str(weights), weights.stat().st_mtime_ns, str(self.dtype), texts)
        name = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        path = user_cache() / "label_embeddings" / f"{name}.npy"
        with suppress(OSError, ValueError, EOFError):  # not there yet, or damaged
            return torch.from_numpy(np.load(path))
        embeddings = self._compute_texts(texts)
        try:
            with replacing(path) as file:
                np.save(file, embeddings.numpy())
        except OSError as error:
            logging.getLogger(__name__).warning("The labels' embeddings are not kept: %s", error)
        return embeddings

    @torch.no_grad()
    def _compute_texts(self, texts: list[str]) -> Tensor:
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        tokenizer.enable_padding(length=TEXT_TOKENS)
        tokenizer.enable_truncation(TEXT_TOKENS)
        tokens = torch.tensor([tokenizer.encode(text).ids for text in texts], device=self.device)
        # Most of these weights are a table of words, which is quicker to leave in fp32.
        tower = load_transformers_model("SiglipTextModel", self.folder).to(self.device)
        batches = tokens.split(TEXT_BATCH)
        progress = tqdm(batches, "Embedding the labels, once", leave=False, disable=None)
        with autocast(self.precision, self.device, training=False):
            embeddings = torch.cat([tower(input_ids=batch).pooler_output for batch in progress])
        return F.normalize(embeddings.float(), dim=1).cpu()
