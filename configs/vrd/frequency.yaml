_BASE_: ../base/frequency.yaml
DATASETS:
  TRAIN: ("vrd_train",)
  TEST: ("vrd_test",)
OUTPUT_DIR: output/vrd/frequency
