"""The back end that runs an exported file on ONNX Runtime. It needs no torch."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.graph.model_output import ModelOutput
from gpsnet_d2.graph.scene_graph import TopK
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.inference.backend import Backend, BackendOptions, ModelInput, Placement

FORMAT_VERSION = 1
INPUT = "image"
OUTPUTS = ["boxes", "labels", "scores", "pairs", "predicates", "relation_scores"]


class OnnxBackend(Backend):
    """Predicts with a file of `gpsnet export-onnx`, whose names and settings are fixed."""

    takes_boxes = False

    def __init__(self, options: BackendOptions) -> None:
        path = Path(str(options.weights))
        chooses_names = options.vocabulary or options.objects is not None
        if chooses_names or options.overrides or options.features:
            raise GPSNetError(
                f"{path} has its names and settings inside, and gives no features. "
                "Choose them in `gpsnet export-onnx`, or predict with the checkpoint"
            )
        if not path.is_file():
            raise GPSNetError(f"the model {path} does not exist")
        self.session = open_session(path, options.placement)
        texts = self.session.get_modelmeta().custom_metadata_map
        if not {"objects", "predicates", "format_version"} <= texts.keys():
            raise GPSNetError(f"{path} was not written by `gpsnet export-onnx`")
        if int(texts["format_version"]) > FORMAT_VERSION:
            raise GPSNetError(f"{path} needs a newer gpsnet_d2")

        def metadata(key: str) -> Any:
            return json.loads(texts[key])

        self.vocabulary = Vocabulary(tuple(metadata("objects")), tuple(metadata("predicates")))
        self.object_concepts = _concepts(metadata("object_concepts"))
        self.predicate_concepts = _concepts(metadata("predicate_concepts"))
        self.short_side = metadata("short_side")
        self.top_k = TopK(**metadata("top_k"))

    def predict(self, batch: list[ModelInput]) -> list[ModelOutput]:
        outputs = []
        for item in batch:
            assert item.pixels is not None
            output = run_session(self.session, item.pixels)
            height, width = item.pixels.shape[:2]  # a large JPEG is decoded at a smaller size
            output.boxes = output.boxes * np.tile([item.size[0] / width, item.size[1] / height], 2)
            output.top_k = self.top_k
            outputs.append(output)
        return outputs


def open_session(model: Path | bytes, placement: Placement | None = None) -> Any:
    """Load a model for the CPU, or for a GPU if this build of ONNX Runtime has CUDA."""
    try:
        import onnxruntime
    except ImportError:
        raise GPSNetError("an ONNX model needs `pip install onnxruntime`") from None
    placement = placement or Placement()
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4  # errors reach us as exceptions
    if placement.processes > 1:
        settings.intra_op_num_threads = max((os.cpu_count() or 1) // placement.processes, 1)
    if "OMP_NUM_THREADS" in os.environ:
        settings.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    # Idle threads would spin on the cores that decode and draw the neighbouring images.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers: list[Any] = ["CPUExecutionProvider"]
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": placement.gpu or 0}))
    try:
        return onnxruntime.InferenceSession(model, settings, providers=providers)
    except Exception as error:  # ONNX Runtime's kinds share no other base
        name = model if isinstance(model, Path) else "the exported model"
        raise GPSNetError(f"{name} cannot be loaded: {error}") from None


def run_session(session: Any, pixels: np.ndarray) -> ModelOutput:
    """Predict the graph of an (H, W, 3) uint8 RGB image."""
    return ModelOutput(*session.run(OUTPUTS, {INPUT: np.ascontiguousarray(pixels)}))


def _concepts(listed: dict[str, list[str]] | None) -> dict[str, tuple[str, ...]] | None:
    return {name: tuple(concepts) for name, concepts in listed.items()} if listed else None
