# Faster R-CNN R50-FPN, and the paper's optimiser.
_BASE_: common.yaml
MODEL:
  TIMM:
    NAME: resnet50.tv_in1k
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TRAIN: 1000
    POST_NMS_TOPK_TEST: 1000
  ROI_HEADS:
    IN_FEATURES: [p2, p3, p4, p5]
SOLVER:
  IMS_PER_BATCH: 6
  BASE_LR: 0.001
  WARMUP_ITERS: 500
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_TYPE: norm
    CLIP_VALUE: 5.0
  DETECTOR_STAGE:
    LENGTH: 1.5
    BASE_LR: 0.0075  # Detectron2's 0.02, scaled from a batch of 16 to 6
