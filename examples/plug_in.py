"""Add relations to your own Detectron2 pipeline.

python examples/plug_in.py --config-file your_rcnn.yaml \
    DATASETS.TRAIN '("mine/train.jsonl",)' DATASETS.TEST '("mine/test.jsonl",)'
"""

from detectron2.config import get_cfg
from detectron2.data import build_detection_test_loader, build_detection_train_loader
from detectron2.engine import DefaultTrainer, default_argument_parser, default_setup

import gpsnet_d2 as gps


class Trainer(DefaultTrainer):
    @classmethod
    def build_train_loader(cls, cfg):
        return build_detection_train_loader(cfg, mapper=gps.SceneGraphMapper(cfg, True))

    @classmethod
    def build_test_loader(cls, cfg, name):
        return build_detection_test_loader(cfg, name, mapper=gps.SceneGraphMapper(cfg, False))

    @classmethod
    def build_evaluator(cls, cfg, name):
        return gps.SceneGraphEvaluator(cfg, name)


if __name__ == "__main__":
    args = default_argument_parser().parse_args()
    cfg = get_cfg()
    gps.add_gpsnet_config(cfg)
    cfg.merge_from_file(args.config_file, allow_unsafe=False)
    cfg.merge_from_list(args.opts)
    cfg.MODEL.ROI_HEADS.NAME = "GPSNetROIHeads"
    gps.configure_for_data(cfg)  # registers the files, and sets the class names and counts
    default_setup(cfg, args)

    trainer = Trainer(cfg)
    trainer.register_hooks([gps.FrequencyPriorHook()])  # also makes checkpoints describe themselves
    trainer.resume_or_load(resume=args.resume)
    trainer.train()
