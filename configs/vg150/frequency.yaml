_BASE_: ../base/frequency.yaml
DATASETS:
  TRAIN: ("vg150_train",)
  TEST: ("vg150_test",)
OUTPUT_DIR: output/vg150/frequency
