"""Finding Detectron2, and all that differs between its 0.6 release and its git main."""

import logging
import warnings
from importlib.util import find_spec
from typing import Any

from gpsnet_d2.errors import GPSNetError

if find_spec("detectron2") is None:
    raise ImportError(
        "gpsnet_d2 needs Detectron2, which is not on PyPI. Use `./run` in a checkout, or "
        "`conda install -c conda-forge detectron2`, or "
        "`pip install --no-build-isolation git+https://github.com/facebookresearch/detectron2.git`"
    )


def silence_known_noise() -> None:
    """0.6 calls torch in old ways, and iopath 0.1.9 logs a traceback of its unused telemetry."""
    warnings.filterwarnings("ignore", "TypedStorage is deprecated", module="detectron2")
    warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")
    logging.getLogger("iopath.common.file_io").addFilter(
        lambda record: "telemetry" not in record.getMessage()
    )
    # The trainer logs the traceback of any error. Ours are messages, which the commands print.
    logging.getLogger("detectron2.engine.train_loop").addFilter(
        lambda record: not (record.exc_info and isinstance(record.exc_info[1], GPSNetError))
    )


def create_local_process_group(per_machine: int) -> None:
    """What Detectron2's launcher does once the processes have joined."""
    from detectron2.utils import comm
    from torch import distributed

    if hasattr(comm, "create_local_process_group"):
        comm.create_local_process_group(per_machine)
    else:
        comm._LOCAL_PROCESS_GROUP, _ = distributed.new_subgroups(per_machine)


class KeepsOptimizerState:
    """Mixin for `DefaultTrainer`, which on 0.6 leaves the optimizer out of its checkpoints."""

    _trainer: Any

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()  # type: ignore[misc]
        return {**state, "_trainer": self._trainer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)  # type: ignore[misc]
        self._trainer.load_state_dict(state["_trainer"])
