_BASE_: paper_R_50_FPN.yaml
MODEL:
  BACKBONE:
    NAME: build_timm_backbone
  TIMM:
    NAME: vgg16.tv_in1k
    OUT_FEATURES: [c4]
  ANCHOR_GENERATOR:
    SIZES: [[32, 64, 128, 256, 512]]
  RPN:
    IN_FEATURES: [c4]
    PRE_NMS_TOPK_TRAIN: 12000
    PRE_NMS_TOPK_TEST: 6000
  ROI_HEADS:
    IN_FEATURES: [c4]
  ROI_BOX_HEAD:
    NAME: VGGBoxHead
SOLVER:
  DETECTOR_STAGE:
    BASE_LR: 0.003  # VGG has no normalisation, so it takes smaller steps
