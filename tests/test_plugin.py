"""Detectron2's own configs, trainer and predictor, with only our public names added."""

from pathlib import Path

import detectron2
import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.data import (
    DatasetCatalog,
    MetadataCatalog,
    build_detection_test_loader,
    build_detection_train_loader,
)
from detectron2.engine import DefaultPredictor, DefaultTrainer
from detectron2.modeling import build_model
from detectron2.structures import BoxMode

from gpsnet_d2 import (
    FrequencyPriorHook,
    GPSNetError,
    SceneGraphEvaluator,
    SceneGraphMapper,
    add_gpsnet_config,
    config_from_checkpoint,
    configure_for_data,
)
from gpsnet_d2.jobs.runs import train
from tests.helpers import SMALL_RUN, last_metrics, override, run_script

STOCK_CONFIGS = Path(detectron2.__file__).parent / "model_zoo/configs"
MASK_RCNN = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x"
IMAGE = np.random.default_rng(0).integers(0, 255, (200, 300, 3), dtype=np.uint8)


class Trainer(DefaultTrainer):
    @classmethod
    def build_train_loader(cls, cfg):
        return build_detection_train_loader(cfg, mapper=SceneGraphMapper(cfg, is_train=True))

    @classmethod
    def build_test_loader(cls, cfg, name):
        return build_detection_test_loader(cfg, name, mapper=SceneGraphMapper(cfg, is_train=False))

    @classmethod
    def build_evaluator(cls, cfg, name):
        return SceneGraphEvaluator(cfg, name)

    def build_hooks(self):
        return [FrequencyPriorHook(), *super().build_hooks()]


def stock_config(name, folder):
    cfg = get_cfg()
    add_gpsnet_config(cfg)
    cfg.merge_from_file(str(STOCK_CONFIGS / f"{name}.yaml"))
    small = {
        "MODEL.WEIGHTS": "",
        "MODEL.PIXEL_STD": [57.0] * 3,  # keeps a random ResNet's features in range
        "MODEL.RESNETS.NORM": "GN",
        "MODEL.RPN.POST_NMS_TOPK_TRAIN": 12,
        "MODEL.RPN.POST_NMS_TOPK_TEST": 12,
        "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.0,
        "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
        "SOLVER.BASE_LR": 1e-5,
        "SOLVER.STEPS": (),
        "OUTPUT_DIR": str(folder),
    }
    return override(cfg, SMALL_RUN | small)


def fit(cfg):
    trainer = Trainer(cfg)
    trainer.resume_or_load(resume=False)
    trainer.train()
    return trainer


@pytest.mark.parametrize(
    "name",
    [
        MASK_RCNN,
        "COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x",
        "COCO-Detection/faster_rcnn_R_50_DC5_1x",
    ],
)
def test_stock_configs_train_and_predict_with_our_heads(tmp_path, name):
    cfg = stock_config(name, tmp_path)
    cfg.MODEL.ROI_HEADS.NAME = "GPSNetROIHeads"
    cfg.DATASETS.TEST = ("small_test",) if name == MASK_RCNN else ()
    configure_for_data(cfg)
    storage = fit(cfg).storage
    assert storage.history("loss_predicate").latest() > 0
    if name == MASK_RCNN:
        assert {"loss_mask", "sgdet/vg/R@100", "bbox/AP50"} <= storage.histories().keys()

    cfg = config_from_checkpoint(tmp_path / "model_final.pth")
    assert cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN"
    instances = DefaultPredictor(cfg)(IMAGE)["instances"]
    assert (
        len(instances.pred_relations.pairs) == min(100, len(instances) * (len(instances) - 1)) > 0
    )
    if cfg.MODEL.MASK_ON:
        assert instances.pred_masks.shape == (len(instances), 200, 300)


@pytest.mark.parametrize("name", [MASK_RCNN, "COCO-Detection/faster_rcnn_R_50_C4_1x"])
def test_relations_train_on_a_users_frozen_detector(tmp_path, name):
    cfg = stock_config(name, tmp_path)
    configure_for_data(cfg)
    detector = build_model(cfg)
    DetectionCheckpointer(detector, str(tmp_path)).save("detector")
    ours = {"MODEL.META_ARCHITECTURE": "SceneGraphRCNN", "MODEL.ROI_HEADS.NAME": "GPSNetROIHeads"}
    frozen = {"MODEL.FREEZE": "detector", "MODEL.WEIGHTS": str(tmp_path / "detector.pth")}
    train(override(cfg, ours | frozen))

    predictor = DefaultPredictor(config_from_checkpoint(tmp_path / "model_final.pth"))
    weights = {key: value.cpu() for key, value in predictor.model.state_dict().items()}
    for key, value in detector.state_dict().items():
        assert torch.equal(weights[key.replace("heads.res5", "heads.box_head.res5")], value.cpu())
    assert len(predictor(IMAGE)["instances"].pred_relations.pairs)


def test_a_data_set_that_the_user_registered_as_dicts(tmp_path):
    def records():
        for record in DatasetCatalog.get("small_test"):
            annotations = [
                {
                    "bbox": BoxMode.convert(item["bbox"], BoxMode.XYXY_ABS, BoxMode.XYWH_ABS),
                    "bbox_mode": BoxMode.XYWH_ABS,
                    "category_id": item["category_id"],
                }
                for item in record["annotations"]
            ]
            yield {key: record[key] for key in ("file_name", "relations")} | {
                "annotations": annotations
            }

    DatasetCatalog.register("own_dicts", lambda: list(records()))
    MetadataCatalog.get("own_dicts").set(
        thing_classes=list("abcd"), predicate_classes=list("uvwxyz")
    )
    cfg = stock_config("COCO-Detection/faster_rcnn_R_50_FPN_1x", tmp_path)
    cfg.MODEL.ROI_HEADS.NAME = "GPSNetROIHeads"
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = ("own_dicts",)
    with pytest.raises(GPSNetError, match="NUM_CLASSES 4 and .*NUM_PREDICATES 6"):
        fit(cfg)
    configure_for_data(cfg)
    assert "sgdet/vg/R@100-u" in fit(cfg).storage.histories()


def test_a_dangling_index_in_the_users_dicts_is_an_error(tmp_path):
    record = DatasetCatalog.get("small_test")[0] | {"relations": [[0, -1, 0]]}
    DatasetCatalog.register("dangling", lambda: [record])
    MetadataCatalog.get("dangling").set(thing_classes=list("abcd"), predicate_classes=["p"])
    cfg = override(stock_config(MASK_RCNN, tmp_path), {"DATASETS.TRAIN": ("dangling",)})
    with pytest.raises(GPSNetError, match=r"dangling\[0\]: relation 0 has object -1"):
        configure_for_data(cfg)


def test_the_stock_model_cannot_pass_detections_off_as_predcls(tmp_path):
    cfg = override(stock_config(MASK_RCNN, tmp_path), {"TEST.PROTOCOLS": ("predcls",)})
    with pytest.raises(GPSNetError, match="predcls needs MODEL.META_ARCHITECTURE"):
        SceneGraphMapper(cfg, is_train=False)


def test_the_example(shapes, tmp_path):
    cfg = stock_config(MASK_RCNN, tmp_path)
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (
        (str(shapes / f"{x}.jsonl"),) for x in ("train", "test")
    )
    (tmp_path / "mine.yaml").write_text(cfg.dump())
    process = run_script("examples/plug_in.py", "--config-file", tmp_path / "mine.yaml")
    assert process.returncode == 0, process.stderr
    assert "sgdet/vg/R@100" in last_metrics(tmp_path)
    assert config_from_checkpoint(tmp_path / "model_final.pth").MODEL.MASK_ON
