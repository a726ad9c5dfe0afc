"""Scene graph generation with GPS-Net, as a Detectron2 extension. `api` lists the public names."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpsnet_d2.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # `api` imports torch, which takes seconds that `gpsnet score` should not pay.
    if name == "__all__" or not name.startswith("_"):
        api = import_module("gpsnet_d2.api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# Detectron2's users expect the bare import to register the models and data sets.
if "detectron2" in sys.modules:
    import_module("gpsnet_d2.api")
