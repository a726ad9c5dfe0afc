import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.modeling import build_model

from gpsnet_d2 import (
    CONTEXT_REGISTRY,
    PREDICATE_HEAD_REGISTRY,
    GPSNetError,
    SceneGraphPredictor,
    SceneGraphTrainer,
    configure_for_data,
    model_zoo,
)
from gpsnet_d2.checkpoint_file import read_checkpoint
from gpsnet_d2.d2.loaders import build_train_loader
from gpsnet_d2.jobs.runs import evaluate, train
from tests.helpers import (
    HEAD,
    SMALL_RUN,
    override,
    read_lines,
    ready_model,
    relation_model,
    run_script,
    shapes_config,
    training_step,
    write_lines,
)


def test_training_beats_the_frequency_baseline_on_direction(trained, tmp_path):
    testing = {"DATASETS.TEST": ("small_test",)}
    ours = evaluate(shapes_config(tmp_path, testing | {"MODEL.WEIGHTS": str(trained)}))
    baseline = train(shapes_config(tmp_path, testing | {f"{HEAD}.PREDICATE.NAME": "Frequency"}))

    def directed(results):
        return (
            sum(results[f"R@20-{name}"] for name in ("left of", "right of", "above", "below")) / 4
        )

    assert directed(baseline["predcls/vg"]) < 40
    assert all(directed(ours[f"{name}/vg"]) > 80 for name in ("predcls", "sgcls", "sgdet"))
    assert ours["bbox"]["AP50"] > 90


# test_label_training.py and test_open_vocabulary.py train the others.
TRAINED_ELSEWHERE = ("label_graph/", "starter", "fine_tune")


@pytest.mark.parametrize(
    "name", [name for name in model_zoo.list_configs() if not name.startswith(TRAINED_ELSEWHERE)]
)
def test_every_shipped_config_takes_a_step(name):
    cfg = override(model_zoo.get_config(name), SMALL_RUN)
    few = {"MODEL.RPN.POST_NMS_TOPK_TEST": 16, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 16}
    override(cfg, few | {"MODEL.TIMM.WEIGHTS": "", "MODEL.FEATURE_CACHE.DIR": ""})
    override(cfg, {"MODEL.LABEL_GRAPH.OBJECTS": "", "MODEL.LABEL_GRAPH.PREDICATES": ""})
    configure_for_data(cfg)
    model = ready_model(cfg)
    training_step(model, cfg)
    weights = relation_model(model).parameters()
    weight = next(x for x in weights if x.grad is not None and x.ndim == 2)
    before = weight.clone()
    SceneGraphTrainer.build_optimizer(cfg, model).step()
    assert not torch.equal(weight, before)


@pytest.mark.parametrize(
    "variant",
    [
        {"CONTEXT.NAME": "", "OBJECT_LOSS.NAME": "cross_entropy", "PREDICATE.PRIOR": "none"},
        {"CONTEXT.NAME": "GCMP", "OBJECT_LOSS.NAME": "focal", "PREDICATE.GATE": False},
        {"CONTEXT.NAME": "SGCMP", "OBJECT_LOSS.MU": 3.0, "OBJECT_LOSS.DETACH_WEIGHT": False},
        {"CONTEXT.RELEASED": True, "CONTEXT.NUM_LAYERS": 2, "OBJECT_LOSS.NAME": "nps_released"},
        {"CONTEXT.STACKING": False, "OVERLAP_ONLY": True, "UNION.CHANNELS": 0},
        {},
    ],
)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_variant_trains_on_degenerate_images(variant, precision):
    settings = {f"{HEAD}.{key}": value for key, value in variant.items()}
    cfg = shapes_config(settings=settings | {"MODEL.PRECISION": precision})
    model, usual = ready_model(cfg), DatasetCatalog.get("small_train")[0]
    odd = [
        usual | {"annotations": [], "relations": []},
        usual | {"annotations": usual["annotations"][:1], "relations": [[0, 0, 1]]},
        usual | {"relations": []},
        usual | {"relations": [[0, 0, 1], [1, 1, 2]]},
    ]
    for records in [*([record] for record in odd), [*odd, usual]]:
        model.zero_grad()
        training_step(model, cfg, records)
        # Under DDP, a weight that one process leaves out stalls the others.
        assert all(p.grad is not None for p in model.roi_heads.relation_head.parameters())


def test_a_researchers_own_modules():
    @CONTEXT_REGISTRY.register()
    class Doubling(torch.nn.Module):
        def __init__(self, cfg):
            super().__init__()
            self.factor = torch.nn.Parameter(torch.tensor(2.0))

        def forward(self, nodes, graph, unions):
            return nodes * self.factor

    @PREDICATE_HEAD_REGISTRY.register()
    class UnionOnly(torch.nn.Linear):
        def __init__(self, cfg):
            head = cfg.MODEL.RELATION_HEAD
            super().__init__(head.UNION.DIM, head.NUM_PREDICATES + 1)

        def forward(self, nodes, pairs, unions, prior):
            return super().forward(unions.dense()) + prior

    names = {f"{HEAD}.CONTEXT.NAME": "Doubling", f"{HEAD}.PREDICATE.NAME": "UnionOnly"}
    cfg = shapes_config(settings=names)
    model = ready_model(cfg)
    training_step(model, cfg)
    assert model.roi_heads.relation_head.context[0].factor.grad is not None
    assert model.roi_heads.relation_head.predicate_head.weight.grad.any()


def test_an_empty_prior_is_an_error():
    cfg = shapes_config()
    with pytest.raises(GPSNetError, match="FrequencyPriorHook"):
        training_step(build_model(cfg), cfg)


@pytest.mark.parametrize("freeze", ["before_pooling", "detector"])
def test_the_detector_stage_comes_first_and_stays_frozen(tmp_path, freeze):
    settings = {"MODEL.FREEZE": freeze, "SOLVER.DETECTOR_STAGE.LENGTH": 1.5}
    train(shapes_config(tmp_path, settings | {"DATASETS.TEST": ("small_test",)}))
    first, final = (read_checkpoint(tmp_path / f / "model_final.pth") for f in ("detector", ""))
    assert (first["iteration"], final["iteration"]) == (2, 1)
    changed = {
        ".".join(key.split(".")[:2])
        for key, value in first["model"].items()
        if not torch.equal(value, final["model"][key])
    }
    heads = {"roi_heads.box_head", "roi_heads.box_predictor"} if freeze != "detector" else set()
    assert changed == {"roi_heads.record", *heads}


def test_freezing_an_untrained_detector_is_an_error(tmp_path):
    with pytest.raises(GPSNetError, match="would freeze untrained weights"):
        train(shapes_config(tmp_path, {"MODEL.FREEZE": "detector"}))


def test_resuming_restores_the_optimizer_and_the_rate(tmp_path):
    cfg = shapes_config(tmp_path, {"SOLVER.MAX_ITER": 4, "SOLVER.CHECKPOINT_PERIOD": 2})
    train(cfg)
    (tmp_path / "last_checkpoint").write_text("model_0000001.pth")
    trainer = SceneGraphTrainer(cfg)
    trainer.resume_or_load(resume=True)
    assert trainer.start_iter == 2
    assert trainer.optimizer.param_groups[0]["lr"] == pytest.approx(cfg.SOLVER.BASE_LR / 2)
    assert {int(state["step"]) for state in trainer.optimizer.state.values()} == {2}
    trainer.train()
    assert {int(state["step"]) for state in trainer.optimizer.state.values()} == {4}


def test_sampling_by_predicate_shows_rare_ones_more_often():
    def share_with_inside(settings):
        loader = iter(build_train_loader(shapes_config(settings=settings)))
        items = [item for _ in range(150) for item in next(loader)]
        return sum(4 in item["instances"].gt_relations.predicates for item in items) / len(items)

    sampler = {"DATALOADER.SAMPLER_TRAIN": "PredicateRepeatFactorSampler"}
    repeated = share_with_inside(sampler | {"DATALOADER.REPEAT_THRESHOLD": 1.0})
    assert repeated > share_with_inside({}) + 0.05


def test_own_files_train_through_overrides_alone(shapes, tmp_path):
    for split in ("train", "test"):
        lines = read_lines(shapes / f"{split}.jsonl")
        for line in lines:
            line["file_name"] = str(shapes / line["file_name"])
            for item in line["objects"]:
                item["label"] = "round" if item["label"] == "circle" else "pointed"
        write_lines(tmp_path / f"my {split}.jsonl", *lines)
    start = ["train_net.py", "--config-file", "configs/shapes.yaml"]
    overrides = ["OUTPUT_DIR", tmp_path / "run", "SOLVER.MAX_ITER", 2, "SOLVER.WARMUP_ITERS", 0]
    for split in ("train", "test"):
        overrides += [f"DATASETS.{split.upper()}", [str(tmp_path / f"my {split}.jsonl")]]
    process = run_script(*start, *overrides)
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stdout + process.stderr
    assert SceneGraphPredictor(tmp_path / "run/model_final.pth").vocabulary.objects == (
        "pointed",
        "round",
    )

    again = run_script(*start, *overrides)
    assert again.returncode == 1
    assert again.stderr.startswith("error: ")
    assert "--resume" in again.stderr

    (tmp_path / "my train.jsonl").unlink()
    evaluation = run_script(*start, "--eval-only", *overrides)
    assert evaluation.returncode == 0, evaluation.stderr
    assert "sgdet/vg" in evaluation.stdout


def test_bad_data_stops_training_before_its_first_step(tmp_path):
    line = {"file_name": "gone.jpg", "objects": [{"label": "a", "box": [0, 0, 9, 9]}]}
    path = write_lines(tmp_path / "train.jsonl", line)
    process = run_script(
        *("train_net.py", "--config-file", "configs/shapes.yaml", "OUTPUT_DIR", tmp_path),
        *("DATASETS.TRAIN", [str(path)], "DATASETS.TEST", []),
    )
    assert process.stderr == f"error: {path}:1: the image {tmp_path}/gone.jpg is missing\n"


@pytest.mark.gpu
@pytest.mark.parametrize("amp", [False, True])
def test_training_on_cuda(tmp_path, amp):
    settings = {"MODEL.DEVICE": "cuda", "SOLVER.AMP.ENABLED": amp, "SOLVER.MAX_ITER": 200}
    results = train(shapes_config(tmp_path, settings | {"DATASETS.TEST": ("small_test",)}))
    assert results["predcls/vg"]["R@20"] > 60
