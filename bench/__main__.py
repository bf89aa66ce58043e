"python -m bench [PART...] prints a Markdown table. On a machine with a GPU, the default is the GPU's part alone."

import platform
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from ipnet_hoi.perception.devices import Placement

CPU_PARTS = ["scoring", "parts", "predicting", "hourglass", "memory", "video"]

name = torch.cuda.get_device_name() if torch.cuda.is_available() else platform.processor() or platform.machine()
print(f"{name}, {torch.get_num_threads()} threads, {Placement.of()}, torch {torch.__version__}\n")
print("| Work | Ours | Baseline | Ratio |\n|---|---|---|---|")
for part in sys.argv[1:] or (["gpu"] if torch.cuda.is_available() else CPU_PARTS):
    with TemporaryDirectory() as folder:
        for row in import_module(f"bench.{part}").rows(Path(folder)):
            print(row, flush=True)
