from pathlib import Path

from setuptools import find_namespace_packages, find_packages, setup

CONFIGS = "gpsnet_d2.configs"
config_packages = [CONFIGS, *(f"{CONFIGS}.{name}" for name in find_namespace_packages("configs"))]

setup(
    name="gpsnet_d2",
    version="0.3.0",
    description="Scene graph generation with GPS-Net, as a Detectron2 extension",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[*find_packages(include=["gpsnet_d2*"]), *config_packages],
    package_dir={"gpsnet_d2": "gpsnet_d2", CONFIGS: "configs"},
    package_data={"": ["*.yaml", "*.html", "*.css", "*.js", "py.typed", "*.pyi", "resources/*"]},
    # Detectron2 is needed too, but it is not on PyPI.
    install_requires=[
        "av>=14.1",
        "filelock>=3.12",
        "h5py",
        "huggingface_hub",
        "matplotlib",
        "msgspec>=0.18",
        "networkx",
        "numpy",
        "openpyxl",
        "pillow>=11",
        "pillow-heif",
        "pycocotools",
        "pyyaml",
        "safetensors",
        "tabulate",
        "timm>=1.0",
        "tokenizers",
        "torch>=2.4",
        "torchvision>=0.19",
        "tqdm",
        "transformers>=5",
    ],
    extras_require={"onnx": ["onnx", "onnxruntime"]},
    entry_points={"console_scripts": ["gpsnet = gpsnet_d2.cli.main:main"]},
)
