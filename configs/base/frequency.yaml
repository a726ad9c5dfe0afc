# The frequency baseline in PredCls: predicates from the two labels alone. It only counts, so one
# step of a token model will do. For SGCls and SGDet, set PREDICATE.NAME in a config with a detector.
_BASE_: ../shapes.yaml
MODEL:
  RELATION_HEAD:
    TRAIN_PROTOCOLS: ("predcls",)
    CONTEXT:
      NAME: ""
    PREDICATE:
      NAME: Frequency
TEST:
  PROTOCOLS: ("predcls",)
SOLVER:
  MAX_ITER: 1
  WARMUP_ITERS: 0
