import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import ipnet_hoi
from ipnet_hoi import write_labels
from ipnet_hoi.data.scenes import make_scenes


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


def test_the_public_names_are_typed_and_lazy():
    source = ast.parse(Path(ipnet_hoi.__file__).read_text(encoding="utf-8"))
    (typed,) = (node for node in source.body if isinstance(node, ast.If))
    homes = {name.name: node.module.removeprefix("ipnet_hoi.") for node in typed.body for name in node.names}
    assert homes == ipnet_hoi._HOMES and sorted(homes) == ipnet_hoi.__all__
    assert all(getattr(ipnet_hoi, name).__name__ == name for name in homes)


def test_the_notebooks_folders_mirror_the_package():
    root = Path(__file__).parents[1] / "nbs"
    for path in root.rglob("*.ipynb"):
        if exports := re.search(r"default_exp ([\w.]+)", path.read_text(encoding="utf-8")):
            folders = [name.partition("_")[2] for name in path.relative_to(root).parts[:-1]]
            assert exports[1].split(".")[:-1] == folders, path
