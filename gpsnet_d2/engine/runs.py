"""A whole run of train_net.py: checks, the detector stage if one is needed, then the relations."""

import argparse
import logging
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import default_setup
from detectron2.modeling import build_model
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from gpsnet_d2.config import load_config
from gpsnet_d2.data.loaders import build_test_loader
from gpsnet_d2.engine.checkpoint import (
    SceneGraphCheckpointer,
    config_from_checkpoint,
    read_checkpoint,
    vocabulary_of_checkpoint,
)
from gpsnet_d2.engine.preparation import check_data, configure_for_data, last_checkpoint
from gpsnet_d2.engine.testing import evaluate_model, protocols_to_test
from gpsnet_d2.engine.trainer import SceneGraphTrainer
from gpsnet_d2.errors import GPSNetError
from gpsnet_d2.evaluation.evaluator import SceneGraphEvaluator
from gpsnet_d2.protocols import parse_protocols

DETECTOR_FOLDER = "detector"


def run(args: argparse.Namespace) -> Any:
    """Train or evaluate, given the arguments of Detectron2's `default_argument_parser`."""
    cfg = load_config(args.config_file, args.opts or ())
    if args.eval_only:
        cfg.MODEL.WEIGHTS = cfg.MODEL.WEIGHTS or last_checkpoint(cfg.OUTPUT_DIR)
        if not cfg.MODEL.WEIGHTS:
            raise GPSNetError(f"--eval-only needs MODEL.WEIGHTS, or a run in {cfg.OUTPUT_DIR}")
    elif not args.resume:
        _refuse_to_overwrite(Path(cfg.OUTPUT_DIR))
    setup_logger(cfg.OUTPUT_DIR, comm.get_rank(), name="gpsnet_d2")
    configure_for_data(cfg, training=not args.eval_only)
    check_data([*(() if args.eval_only else cfg.DATASETS.TRAIN), *cfg.DATASETS.TEST])
    default_setup(cfg, args)
    return evaluate(cfg) if args.eval_only else train(cfg, resume=args.resume)


def _refuse_to_overwrite(folder: Path) -> None:
    if earlier := [*folder.glob("model_*.pth"), *folder.glob(f"{DETECTOR_FOLDER}/model_*.pth")]:
        raise GPSNetError(
            f"{earlier[0]} is from an earlier run. Continue that with --resume, "
            "choose another OUTPUT_DIR, or delete it"
        )


def evaluate(cfg: CfgNode) -> Any:
    model = build_model(_starting_from(cfg, cfg.MODEL.WEIGHTS))
    checkpointer = SceneGraphCheckpointer(model)
    checkpointer.load(cfg.MODEL.WEIGHTS)
    missing = [key for key in checkpointer.missing or () if ".record." not in key]
    if missing and not cfg.MODEL.RELATION_ON:  # a relation head makes this check itself
        raise GPSNetError(f"{cfg.MODEL.WEIGHTS} lacks {missing[0]}, or it has another shape there")
    return evaluate_model(cfg, model)


def train(cfg: CfgNode, *, resume: bool = False) -> Any:
    """Returns the last evaluation's results."""
    if not cfg.MODEL.RELATION_ON and cfg.MODEL.FREEZE != "nothing":
        raise GPSNetError("MODEL.RELATION_ON False trains the detector: set MODEL.FREEZE nothing")
    _check_evaluation(cfg)
    if resume and (latest := last_checkpoint(cfg.OUTPUT_DIR)):
        cfg = _starting_from(cfg, latest)
        cfg.MODEL.FINE_TUNE = False
    elif _needs_detector(cfg):
        stage = _detector_stage(cfg)
        final = Path(stage.OUTPUT_DIR, "model_final.pth")
        if not (resume and final.exists()):
            logging.getLogger(__name__).info("Training the detector first, in %s", final.parent)
            train(stage, resume=resume)
            comm.synchronize()
        cfg = _starting_from(cfg, str(final))
    else:
        cfg = _starting_from(cfg, cfg.MODEL.WEIGHTS)
    trainer = SceneGraphTrainer(cfg)
    trainer.resume_or_load(resume)
    trainer.train()
    return getattr(trainer, "_last_eval_results", None)


def _check_evaluation(cfg: CfgNode) -> None:
    """Fail now on what would otherwise fail after the last step."""
    key = "MODEL.RELATION_HEAD.TRAIN_PROTOCOLS"
    trained = parse_protocols(key, cfg.MODEL.RELATION_HEAD.TRAIN_PROTOCOLS)
    for name in cfg.DATASETS.TEST:
        for protocol in protocols_to_test(cfg):
            if cfg.MODEL.RELATION_ON and protocol not in trained:
                raise GPSNetError(f"TEST.PROTOCOLS has {protocol.value}, but {key} does not")
            needs_detector = not (protocol.gives_boxes or cfg.DATASETS.DETECTIONS_TEST)
            if needs_detector and cfg.DATASETS.DETECTIONS_TRAIN and cfg.MODEL.FREEZE != "detector":
                raise GPSNetError(
                    "DATASETS.DETECTIONS_TRAIN trains no detector: set DETECTIONS_TEST"
                )
        build_test_loader(cfg, name)
        evaluator = SceneGraphEvaluator(cfg, name)
        if evaluator.measures:
            evaluator.scorer(evaluator.measures)


def _starting_from(cfg: CfgNode, weights: str) -> CfgNode:
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.WEIGHTS = weights
    if weights and vocabulary_of_checkpoint(weights):
        ours, theirs = (
            (model.BACKBONE.NAME, model.ROI_BOX_HEAD.NAME, model.TIMM.NAME, model.TIMM.OUT_FEATURES)
            for model in (cfg.MODEL, config_from_checkpoint(weights).MODEL)
        )
        if ours == theirs:
            cfg.MODEL.TIMM.WEIGHTS = ""  # the checkpoint holds them, so spare the download
    return cfg


def _needs_detector(cfg: CfgNode) -> bool:
    if cfg.MODEL.FREEZE == "nothing" or cfg.SOLVER.DETECTOR_STAGE.LENGTH <= 0:
        return False
    weights = read_checkpoint(cfg.MODEL.WEIGHTS)["model"] if cfg.MODEL.WEIGHTS else ()
    return not any("roi_heads." in key for key in weights)


def _detector_stage(cfg: CfgNode) -> CfgNode:
    """The same config without relations, with its schedule stretched to the stage's length."""
    stage = _starting_from(cfg, cfg.MODEL.WEIGHTS)
    solver, length = stage.SOLVER, cfg.SOLVER.DETECTOR_STAGE.LENGTH
    stage.MODEL.RELATION_ON, stage.MODEL.FREEZE = False, "nothing"
    if stage.MODEL.BACKBONE.FREEZE_AT < 5:
        stage.MODEL.FEATURE_CACHE.DIR = ""
    stage.DATASETS.DETECTIONS_TRAIN = stage.DATASETS.DETECTIONS_TEST = ()
    stage.TEST.PROTOCOLS = [protocol.value for protocol in protocols_to_test(stage)]
    stage.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR, DETECTOR_FOLDER))
    solver.BASE_LR = solver.DETECTOR_STAGE.BASE_LR
    solver.MAX_ITER = max(round(solver.MAX_ITER * length), 1)
    solver.STEPS = tuple(round(step * length) for step in solver.STEPS)
    return stage
