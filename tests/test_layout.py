"""The rules of docs/architecture.md."""

import ast
import subprocess
import sys

import pytest

from tests.helpers import ROOT

PACKAGE = ROOT / "gpsnet_d2"
# A module may import from its own part and from lower levels only.
LEVELS = [
    {"errors"},
    {"files", "protocols", "compat"},
    {"structures", "config"},
    {"layers", "model_zoo"},
    {"modeling", "data", "evaluation", "visualization"},
    {"engine"},
    {"api"},
    {"__init__"},
    {"cli"},
]
LEVEL_OF = {part: level for level, parts in enumerate(LEVELS) for part in parts}
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def imports_of(module):
    for node in ast.walk(ast.parse((PACKAGE / module).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    for module in MODULES:
        own = module.parts[0].removesuffix(".py")
        for name in imports_of(module):
            package, part, *_ = [*name.split("."), "__init__"]
            if package == "gpsnet_d2" and part != own:
                assert LEVEL_OF.get(part, LEVEL_OF["__init__"]) < LEVEL_OF[own], f"{module}: {name}"
            assert not (own == "layers" and package == "detectron2"), f"{module}: {name}"


@pytest.mark.parametrize("first", ["", "import detectron2"])
def test_the_public_names_register_everything(first):
    last = "import gpsnet_d2" if first else "from gpsnet_d2 import add_gpsnet_config"
    check = "from detectron2.data import DatasetCatalog; assert 'vrd_train' in DatasetCatalog"
    subprocess.run([sys.executable, "-c", f"{first}\n{last}\n{check}"], cwd=ROOT, check=True)
