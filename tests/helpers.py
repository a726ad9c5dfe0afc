import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from detectron2.data import DatasetCatalog
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from matplotlib.cbook import get_sample_data

from gpsnet_d2 import LabelGraph, SceneGraph, configure_for_data, model_zoo
from gpsnet_d2.cli.main import main
from gpsnet_d2.d2.loaders import build_mapper
from gpsnet_d2.relations.model import RelationModel
from gpsnet_d2.training.priors import fill_prior

ROOT = Path(__file__).parents[1]
REFERENCE = Path(__file__).parent / "reference"
RELEASED = Path(__file__).parent / "released/1"
IMAGE = get_sample_data("grace_hopper.jpg", asfileobj=False)
HEAD = "MODEL.RELATION_HEAD"
GPSNET = ["-c", "import sys; from gpsnet_d2.cli.main import main; sys.exit(main())"]
SMALL_RUN = {
    "DATASETS.TRAIN": ("small_train",),
    "DATASETS.LAYOUTS": (),
    "DATASETS.TEST": (),
    "DATALOADER.NUM_WORKERS": 0,
    "SOLVER.MAX_ITER": 2,
    "SOLVER.WARMUP_ITERS": 0,
    "SOLVER.IMS_PER_BATCH": 2,
    "INPUT.MIN_SIZE_TRAIN": (128,),
    "INPUT.MIN_SIZE_TEST": 128,
}
# Detectron2's git main divides by the rate in the cosine schedule.
RATE_ZERO = {
    "SOLVER.BASE_LR": 0.0,
    "SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR",
    "SOLVER.STEPS": (),
}


def as_words(settings):
    """A dict of settings as the KEY VALUE list that commands and configs take."""
    return [word for pair in settings.items() for word in pair]


def override(cfg, settings):
    cfg.merge_from_list(as_words(settings))
    return cfg


def small_config(name, folder="", settings=None):
    cfg = model_zoo.get_config(name)
    override(cfg, SMALL_RUN | {"OUTPUT_DIR": str(folder)} | (settings or {}))
    configure_for_data(cfg)
    return cfg


def shapes_config(folder="", settings=None):
    return small_config("shapes", folder, settings)


def ready_model(cfg):
    model = build_model(cfg)
    fill_prior(model, cfg)
    return model


def relation_model(model):
    return next(module for module in model.modules() if isinstance(module, RelationModel))


def training_step(model, cfg, records=None):
    """The losses of one batch, after their backward pass."""
    mapper = build_mapper(cfg, is_train=True)
    records = records or DatasetCatalog.get("small_train")[:2]
    with EventStorage():
        losses = model.train()([mapper(record) for record in records])
    sum(losses.values()).backward()
    assert all(torch.isfinite(loss) for loss in losses.values()), losses
    assert all(p.grad is None or torch.isfinite(p.grad).all() for p in model.parameters())
    return losses


def start_script(*command, **environment):
    """`train_net.py ...` or `gpsnet ...` in a process of its own."""
    program = GPSNET if command[0] == "gpsnet" else [ROOT / command[0]]
    return subprocess.Popen(
        [sys.executable, *map(str, [*program, *command[1:]])],
        env=os.environ | {key: str(value) for key, value in environment.items()},
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_script(*command, **environment):
    process = start_script(*command, **environment)
    output, errors = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def last_metrics(folder):
    return read_lines(folder / "metrics.json")[-1]


def gpsnet(capsys, *arguments):
    """The exit status, standard output and standard error of a command."""
    capsys.readouterr()
    status = main(list(map(str, arguments)))
    return status, *capsys.readouterr()


def score(capsys, *arguments):
    status, output, errors = gpsnet(capsys, "score", *arguments, "--json")
    assert status == 0, errors
    return json.loads(output)


def files_in(folder, pattern="*"):
    """The content of each file under a folder, by its relative name."""
    paths = [path for path in Path(folder).rglob(pattern) if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path, *lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def random_boxes(count, width=320, height=240, dtype=torch.float32):
    corners = torch.rand(count, 2, 2, dtype=dtype).sort(dim=1).values.flatten(1)
    return corners * torch.tensor([width, height] * 2)


def random_graph(rng, name, boxes=6, relations=8, labels="ab", predicates="pqr"):
    """On a coarse grid, so that boxes often overlap by exactly a half, or coincide."""
    starts = rng.integers(0, 3, (boxes, 2)) * 5
    relations = relations if boxes else 0
    return SceneGraph(
        name,
        name,
        boxes=np.hstack([starts, starts + rng.choice([9, 14, 19], (boxes, 2))]),
        labels=rng.choice(list(labels), boxes).tolist(),
        pairs=rng.integers(0, max(boxes, 1), (relations, 2)),
        predicates=rng.choice(list(predicates), relations).tolist(),
    )


def content(graph):
    """What two readings of one graph must agree on."""
    return (
        graph.boxes.round(4).tolist(),
        list(graph.labels),
        graph.pairs.tolist(),
        list(graph.predicates),
    )


def random_label_graph(rng, layers=None):
    sizes = rng.integers(2, 7, layers or rng.integers(1, 5))
    graph = LabelGraph(
        {f"t{t}": [f"é {t}.{n}" for n in range(size)] for t, size in enumerate(sizes)}
    )
    choices = [-1, 1] if rng.random() < 0.3 else [-1, 0, 1]
    for signs in graph.between:
        signs[:] = rng.choice(choices, signs.shape)
    for signs in graph.within:
        upper = np.triu(rng.choice(choices, signs.shape), 1) * (rng.random() < 0.8)
        signs[:] = upper + upper.T
    return graph


def write_manuals_own_model(folder):
    """Save the manual's example of a custom relation model, and return its file."""
    program = re.findall(r"```python\n(.*?)```", (ROOT / "docs/baselines.md").read_text(), re.S)[0]
    module = folder / "my_model.py"
    module.write_text(program)
    return module


def edited(source, target, **changes):
    content = torch.load(source, weights_only=True)
    content["gpsnet"] |= changes
    torch.save(content, target)
    return str(target)


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)
