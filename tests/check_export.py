"Fails if the package is not what the notebooks export. It works on a copy, and changes nothing."

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]


def modules(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in (root / "ipnet_hoi").rglob("*.py")}


with TemporaryDirectory() as folder:
    for name in ["nbs", "ipnet_hoi"]:
        shutil.copytree(ROOT / name, Path(folder, name))
    shutil.copy(ROOT / "pyproject.toml", folder)
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=folder, check=True)
    ours = modules(ROOT)
    fresh = modules(Path(folder))

if stale := sorted(name for name in ours.keys() | fresh.keys() if ours.get(name) != fresh.get(name)):
    sys.exit(f"not what the notebooks export; run nbdev-export: {', '.join(stale)}")
