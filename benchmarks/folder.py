"""`gpsnet predict` on a folder, with a stand-in for a GPU that answers in 8 ms and uses no CPU."""

import argparse
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image

from benchmarks.timing import memory_mb, print_table
from gpsnet_d2.cli.main import main as gpsnet
from gpsnet_d2.graph.model_output import ModelOutput
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.inference import predictor, worker
from gpsnet_d2.inference.backend import Backend, ModelInput

MODEL_SECONDS = 0.008
OBJECTS = 20
TRIPLETS = 100


class SleepingBackend(Backend):
    """Resizes as a real back end does, waits, and returns a full graph."""

    vocabulary = Vocabulary(tuple(f"object {n}" for n in range(OBJECTS)), ("on", "hold", "ride"))
    short_side = 600

    def prepare(self, item: ModelInput) -> tuple[int, int]:
        Image.fromarray(np.asarray(item.pixels)).resize((800, 600), Image.Resampling.BILINEAR)
        return item.size

    def predict(self, batch: list[tuple[int, int]]) -> list[ModelOutput]:
        time.sleep(MODEL_SECONDS * len(batch))
        return [self._graph(size) for size in batch]

    def _graph(self, size: tuple[int, int]) -> ModelOutput:
        rng = np.random.default_rng(0)
        corners = np.sort(rng.random((OBJECTS, 2, 2)), axis=1) * size
        pairs = rng.permutation(np.argwhere(~np.eye(OBJECTS, dtype=bool)))[:TRIPLETS]
        return ModelOutput(
            boxes=corners.reshape(-1, 4),
            classes=np.arange(OBJECTS),
            scores=np.linspace(0.9, 0.2, OBJECTS),
            pairs=pairs,
            predicates=rng.integers(0, 3, TRIPLETS),
            relation_scores=np.linspace(0.6, 0.01, TRIPLETS),
        )


def seconds_to_predict(folder: Path, *options: str) -> float:
    start = time.perf_counter()
    status = gpsnet(["predict", str(folder / "images"), "--output", str(folder / "out"), *options])
    assert status == 0
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=200)
    count = parser.parse_args().images
    photo = Image.open(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    rows = []
    with (
        tempfile.TemporaryDirectory() as name,
        patch.object(predictor, "open_backend", lambda _: SleepingBackend()),
    ):
        folder = Path(name)
        (folder / "images").mkdir()
        for width, height in ((800, 600), (4000, 3000)):
            photo.resize((width, height)).save(folder / "photo.jpg", quality=90)
            content = (folder / "photo.jpg").read_bytes()
            for number in range(count):
                (folder / "images" / f"{number}.jpg").write_bytes(content)

            overlapped = seconds_to_predict(folder, "--overwrite")
            with patch.object(worker, "map_in_threads", lambda work, items, *_: map(work, items)):
                in_turn = seconds_to_predict(folder, "--overwrite")
            without_pictures = seconds_to_predict(folder, "--overwrite", "--no-pictures")
            rows.append(
                {
                    "JPEG": f"{width} x {height}",
                    "images a second": f"{count / overlapped:.0f}",
                    "with the stages in turn": f"{count / in_turn:.0f}",
                    "gain": f"{in_turn / overlapped:.2f}",
                    "--no-pictures": f"{count / without_pictures:.0f}",
                    "peak memory": f"{memory_mb('VmHWM'):.0f} MB",
                }
            )
    print_table(f"A folder of {count} images, with a model that takes 8 ms", rows)


if __name__ == "__main__":
    main()
