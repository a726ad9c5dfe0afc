# The paper's sizes and settings.
_BASE_: fpn.yaml
MODEL:
  FREEZE: before_pooling
  ROI_BOX_HEAD:
    FC_DIM: 2048
  RELATION_HEAD:
    NODE_DIM: 512
    OVERLAP_ONLY: True
    UNION:
      CHANNELS: 0
      RESOLUTION: 7
      NUM_FC: 2
      DIM: 2048
    PREDICATE:
      FUSION_DIM: 1024
      PRIOR: softened
