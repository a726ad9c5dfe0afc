"""Saving checkpoints whole, and loading them into a model without running code from them."""

from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer

from gpsnet_d2.checkpoint_file import HEADER_KEY, locate_checkpoint, read_local_checkpoint
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.files import replacing
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.training.fine_tuning import carry_over

BEST_NAME = "model_best"


def last_checkpoint(folder: str | Path) -> str:
    """Return the newest checkpoint of the run in `folder`, or "" if there is none."""
    tag = Path(folder, "last_checkpoint")
    if tag.is_file():
        return str(tag.with_name(tag.read_text().strip()))
    # The run was killed just after its first save, or its folder was copied in part.
    paths = [str(path) for path in Path(folder).glob("model_*.pth") if path.stem != BEST_NAME]
    return max(paths, default="")


def is_relation_weight(key: str) -> bool:
    return "relation_head" in key.split(".")


def is_training_record(key: str) -> bool:
    return "record" in key.split(".")


class SceneGraphCheckpointer(DetectionCheckpointer):
    """Detectron2's checkpointer, made safe. It overrides the two hooks that fvcore provides.

    Attributes:
        missing: after a load, the weights that the file did not supply.
        vocabulary: the model's. If it is set, weights for other classes are fitted to it.
    """

    missing: list[str] | None = None
    vocabulary: Vocabulary | None = None
    resumes = False
    starting_weights = ""

    def save(self, name: str, **extras: Any) -> None:
        if not (self.save_dir and self.save_to_disk):
            return
        content = {key: part.state_dict() for key, part in self.checkpointables.items()}
        path = Path(self.save_dir, f"{name}.pth")
        self.logger.info("Saving checkpoint to %s", path)
        try:
            with replacing(path, durable=True) as file:
                torch.save({"model": self.model.state_dict(), **content, **extras}, file)
            if name != BEST_NAME:
                with replacing(path.with_name("last_checkpoint"), durable=True) as file:
                    file.write(path.name.encode())
        except (OSError, RuntimeError) as error:
            # torch reports a failed write as a RuntimeError, raised while handling the real one.
            cause = (error.__context__ or error) if isinstance(error, RuntimeError) else error
            raise GPSNetError(
                f"{path} could not be saved: {cause}. The earlier checkpoints are whole; "
                "make room, then continue with --resume"
            ) from None

    def load(self, path: str, *args: Any, **kwargs: Any) -> Any:
        if path:
            locate_checkpoint(path)  # for our message, if it is missing
        return super().load(path, *args, **kwargs)

    def load_weights(self, content: dict[str, Any]) -> None:
        """Load the weights of one of our checkpoints that has already been read."""
        self._log_incompatible_keys(self._load_model(content | {"model": content["model"].copy()}))

    def get_checkpoint_file(self) -> str:
        return last_checkpoint(self.save_dir)

    def has_checkpoint(self) -> bool:
        return bool(self.get_checkpoint_file())

    def resume_or_load(self, path: str, *, resume: bool = True) -> Any:
        self.resumes = resume and self.has_checkpoint()
        self.starting_weights = "" if self.resumes else path
        return super().resume_or_load(path, resume=resume)

    def _load_file(self, filename: str) -> Any:
        # This refuses what the stock reader would execute. The optimizer keeps the tensors that
        # it is given, so they must not hold on to a file that the run will replace.
        content = read_local_checkpoint(Path(filename), mmap=False)
        if HEADER_KEY in content:
            return content
        return super()._load_file(filename)  # it knows the names of other frameworks' weights

    def _load_model(self, checkpoint: dict[str, Any]) -> Any:
        has_relation_head = any(is_relation_weight(key) for key in checkpoint["model"])
        untrained = self._fit_to_vocabulary(checkpoint)
        offered = list(checkpoint["model"])
        incompatible = super()._load_model(checkpoint)
        self.missing = [*incompatible.missing_keys, *untrained]
        misfits = [*self.missing, *incompatible.unexpected_keys]
        if self.resumes and (misfits or "trainer" not in checkpoint):
            cause = f"{misfits[0]} does not fit this config" if misfits else "it has no optimizer"
            raise GPSNetError(f"cannot resume from {self.get_checkpoint_file()}: {cause}")
        if self.starting_weights:
            unused = [*incompatible.unexpected_keys, *(x[0] for x in incompatible.incorrect_shapes)]
            self._refuse_another_architecture(offered, unused)
        if not has_relation_head:  # a detector is a usual start, and deserves no warning
            incompatible.missing_keys[:] = [
                key
                for key in incompatible.missing_keys
                if not (is_relation_weight(key) or is_training_record(key))
            ]
        return incompatible

    def _refuse_another_architecture(self, offered: list[str], unused: list[str]) -> None:
        """Refuse to start from weights of which most were skipped."""
        # Another relation model on the same detector is a usual start.
        if not all(is_relation_weight(key) or is_training_record(key) for key in offered):
            offered = [key for key in offered if not is_relation_weight(key)]
            unused = [key for key in unused if not is_relation_weight(key)]
        if len(unused) > len(offered) / 2:
            raise GPSNetError(
                f"{self.starting_weights} is of another architecture: most of its weights, such as "
                f"{unused[0]}, do not fit this config. Use the config that it was trained with"
            )

    def _fit_to_vocabulary(self, checkpoint: dict[str, Any]) -> list[str]:
        """Rearrange weights for other classes, and return those that are now partly untrained."""
        if not self.vocabulary or HEADER_KEY not in checkpoint:
            return []
        header = checkpoint[HEADER_KEY]
        trained_on = Vocabulary(tuple(header["objects"]), tuple(header["predicates"]))
        if not trained_on.difference(self.vocabulary):
            return []
        return carry_over(checkpoint["model"], trained_on, self.model, self.vocabulary)
