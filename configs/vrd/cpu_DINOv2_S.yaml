# Small heads on a frozen DINOv2 ViT-S. Made for a few hundred photographs and a CPU.
_BASE_: ../base/common.yaml
MODEL:
  BACKBONE:
    NAME: build_timm_backbone
    FREEZE_AT: 5
  TIMM:
    NAME: vit_small_patch14_reg4_dinov2.lvd142m
    OUT_FEATURES: [c4]
  FEATURE_CACHE:
    DIR: output/feature_cache
  ANCHOR_GENERATOR:
    SIZES: [[32, 64, 128, 256, 448]]
  RPN:
    IN_FEATURES: [c4]
    CONV_DIMS: [128]
    PRE_NMS_TOPK_TRAIN: 600
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TRAIN: 200
    POST_NMS_TOPK_TEST: 300
  ROI_HEADS:
    IN_FEATURES: [c4]
    NUM_CLASSES: 100
    BATCH_SIZE_PER_IMAGE: 96
    POSITIVE_FRACTION: 0.4
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 3
    NUM_FC: 1
    FC_DIM: 512
    CLS_AGNOSTIC_BBOX_REG: True
  RELATION_HEAD:
    NUM_PREDICATES: 70
    DROPOUT: 0.3
INPUT:
  MIN_SIZE_TRAIN: (432,)
  MAX_SIZE_TRAIN: 640
  MIN_SIZE_TEST: 432
  MAX_SIZE_TEST: 640
DATASETS:
  TRAIN: ("vrd_train",)
  TEST: ("vrd_test",)
TEST:
  DETECTIONS_PER_IMAGE: 32
  MEASURES: ("vg", "vrd")
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 4
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  MAX_ITER: 1300  # 8 epochs of 650 photographs
SEED: 0
OUTPUT_DIR: output/vrd/cpu_DINOv2_S
