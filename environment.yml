# The only list of the environment. `./run` builds it; `conda env create` works too.
# Where there is an NVIDIA driver, `./run` asks for the CUDA builds of PyTorch and Detectron2.
name: gpsnet_d2
channels:
  - conda-forge
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch>=2.6
  - torchvision
  - timm>=1.0
  - transformers>=5
  - onnx
  - onnxruntime
  - av>=14.1
  - pillow>=11
  - filelock
  - h5py
  - msgspec
  - networkx
  - openpyxl
  - py-opencv * headless*
  # With OpenBLAS, bf16 attention is several times slower than fp32. Left out on ARM.
  - libblas * *mkl
  - pip
  # Development
  - pytest
  - pytest-xdist
  - selenium
  - ruff
  - mypy
  - pip:
      - pillow-heif
