# A narrower pyramid and fewer proposals, under the default relation head.
_BASE_: fpn.yaml
MODEL:
  FREEZE: detector
  FPN:
    OUT_CHANNELS: 128
  RPN:
    PRE_NMS_TOPK_TEST: 500
    POST_NMS_TOPK_TEST: 300
