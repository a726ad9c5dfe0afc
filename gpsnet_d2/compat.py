"""Finding Detectron2, and all that differs between its 0.6 release and its git main."""

import logging
import warnings
from importlib.util import find_spec
from typing import Any

if find_spec("detectron2") is None:
    raise ImportError(
        "gpsnet_d2 needs Detectron2, which is not on PyPI. Use `./run` in a checkout, or "
        "`conda install -c conda-forge detectron2`, or "
        "`pip install --no-build-isolation git+https://github.com/facebookresearch/detectron2.git`"
    )


def silence_known_noise() -> None:
    """0.6 calls meshgrid the old way, and iopath 0.1.9 logs a traceback of its unused telemetry."""
    warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")
    logging.getLogger("iopath.common.file_io").addFilter(
        lambda record: "telemetry" not in record.getMessage()
    )


class KeepsOptimizerState:
    """Mixin for `DefaultTrainer`, which on 0.6 leaves the optimizer out of its checkpoints."""

    _trainer: Any

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()  # type: ignore[misc]
        return {**state, "_trainer": self._trainer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)  # type: ignore[misc]
        self._trainer.load_state_dict(state["_trainer"])
