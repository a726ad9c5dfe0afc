# The model that ships with the package: see docs/starter.md.
_BASE_: vrd/cpu_DINOv2_S.yaml
MODEL:
  FREEZE: detector
  BACKBONE:
    NAME: build_timm_neck_backbone
  TIMM:
    NAME: vit_base_patch14_reg4_dinov2.lvd142m
    SAVE_WEIGHTS: False
    BLOCKS: [5, 8, 11]
  NECK:
    DILATIONS: [1, 2, 4]
    DROPOUT: 0.2
  ANCHOR_GENERATOR:
    SIZES: [[24, 48, 96, 192, 384]]
    ASPECT_RATIOS: [[0.5, 2.0]]
  PROPOSAL_GENERATOR:
    NAME: UniformRPN
  RPN:
    LOSS_WEIGHT: 2.0
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 128
    OBJECTNESS_POWER: 0.5
    NMS_THRESH_TEST: 0.4
    POSITIVE_FRACTION: 0.35
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 4
    MEAN_OF: trunk
  RELATION_HEAD:
    PREDICATE:
      PRIOR: layout
DATASETS:
  LAYOUTS: ("vrd_train_labels",)
INPUT:
  MIN_SIZE_TRAIN: (480,)
  MAX_SIZE_TRAIN: 720
  MIN_SIZE_TEST: 480
  MAX_SIZE_TEST: 720
TEST:
  DETECTIONS_PER_IMAGE: 64
  LABELS_PER_BOX: 3
OUTPUT_DIR: output/starter
