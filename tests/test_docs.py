import re

import pytest

from gpsnet_d2.structures.catalog import load_registered
from tests.helpers import HEAD, ROOT, ready_model, shapes_config, training_step
from tests.test_plugin import MASK_RCNN, stock_config

PAGES = [ROOT / "README.md", ROOT / "datasets/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_prediction_examples_run(trained, shapes, tmp_path, capsys):
    truth = load_registered("small_test").graphs[0]
    names = {"checkpoint": trained, "photograph": truth.path, "folder": shapes}
    names |= {"boxes": truth.boxes, "labels": truth.labels}
    for example in examples("docs/prediction.md"):
        exec(example, names | {"cfg": stock_config(MASK_RCNN, tmp_path)})
    assert "{} - {} - {}".format(*truth.triplets()[0]) in capsys.readouterr().out
    assert (tmp_path / "model_final.pth").exists()


def test_the_example_of_a_context_module_trains():
    exec(examples("docs/method.md")[0], {})
    model = ready_model(cfg := shapes_config(settings={f"{HEAD}.CONTEXT.NAME": "MeanContext"}))
    training_step(model, cfg)
    assert model.roi_heads.relation_head.context[0].mix.weight.grad.any()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_config_keys_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    cfg = shapes_config()
    for key in re.findall(r"\b(?:MODEL|TEST|SOLVER|INPUT|DATASETS|DATALOADER)(?:\.[A-Z_]+)+", text):
        node = cfg
        for part in key.split("."):
            assert part in node, key
            node = node[part]
