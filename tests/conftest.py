import os
from pathlib import Path

import pytest
import torch
from detectron2.utils.env import seed_all_rng

from gpsnet_d2 import register_scene_graph_dataset
from gpsnet_d2.datasets.shapes import write_shapes
from gpsnet_d2.jobs.runs import train
from tests.helpers import run_script, shapes_config


def pytest_runtest_setup(item):
    for marker, available, need in (
        ("data", os.environ.get("GPSNET_TEST_DATA"), "$GPSNET_TEST_DATA"),
        ("hub", os.environ.get("GPSNET_TEST_HUB"), "$GPSNET_TEST_HUB"),
        ("gpu", torch.cuda.is_available(), "CUDA"),
    ):
        if item.get_closest_marker(marker) and not available:
            pytest.skip(f"needs {need}")


@pytest.fixture(autouse=True)
def seeded():
    seed_all_rng(0)


@pytest.fixture(scope="session")
def real_data():
    return Path(os.environ["GPSNET_TEST_DATA"])


@pytest.fixture(scope="session", autouse=True)
def shapes(tmp_path_factory):
    """The folder of the data sets `small_train` and `small_test`."""
    folder = tmp_path_factory.mktemp("shapes")
    write_shapes(folder, {"train": 40, "test": 8})
    for name in ("small_train", "small_test"):
        register_scene_graph_dataset(name, folder)
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A checkpoint that has learnt the shapes: configs/shapes.yaml, trained in full."""
    if "GPSNET_TEST_SHAPES_MODEL" in os.environ:  # to spare that minute while developing
        return Path(os.environ["GPSNET_TEST_SHAPES_MODEL"])
    folder = tmp_path_factory.mktemp("trained")
    arguments = ("--config-file", "configs/shapes.yaml", "OUTPUT_DIR", folder)
    process = run_script("train_net.py", *arguments, XDG_CACHE_HOME=folder)
    assert process.returncode == 0, process.stderr
    assert "Warning" not in process.stderr
    return folder / "model_final.pth"


@pytest.fixture(scope="session")
def barely_trained(tmp_path_factory):
    """A checkpoint after two steps."""
    folder = tmp_path_factory.mktemp("barely")
    train(shapes_config(folder))
    return folder / "model_final.pth"
