import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import ipnet_hoi
from ipnet_hoi import write_labels
from ipnet_hoi.data.scenes import make_scenes

LAYERS = [
    "core",
    "data perception",
    "model ipnet vspgmn evaluation",
    "training results predictor labelling open_verbs export",
    "drawing widgets commands cli demo",
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}


def test_imports_point_left_and_only_the_learner_has_fastai():
    root = Path(ipnet_hoi.__file__).parent
    for path in root.rglob("[!_]*.py"):
        own = path.relative_to(root).with_suffix("").parts
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ImportFrom) and node.module:
                first = node.module.split(".")[0]
                assert first != "fastai" or own == ("training", "learner")
                assert node.level != len(own) or LEVELS[first] <= LEVELS[own[0]], (path, node.module)


def test_labels_and_scores_need_no_torch(tmp_path):
    write_labels(make_scenes(5), tmp_path / "labels.json")
    (tmp_path / "none.jsonl").touch()
    program = """
import sys
from ipnet_hoi.cli import main
assert "numpy" not in sys.modules
for line in ["inspect labels.json", "convert labels.json b.json --to coco", "evaluate labels.json none.jsonl"]:
    assert main(line.split()) == 0
assert not {"torch", "matplotlib", "scipy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True)


def test_a_notebooks_first_cell_has_only_its_title():
    "nbdev makes a page's heading of that cell, and drops whatever else is in it."
    notebooks = list((Path(__file__).parents[1] / "nbs").rglob("*.ipynb"))
    assert notebooks
    for path in notebooks:
        first = "".join(json.loads(path.read_text(encoding="utf-8"))["cells"][0]["source"])
        assert re.fullmatch(r"# .+\n\n> .+", first), path
