"""What each cue and each graph adds to VSP-GMN: trained on V-COCO train, scored on val with true boxes, three seeds.

python -m bench.cues VCOCO_FOLDER RESULTS.json
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from ipnet_hoi import read_labels, train
from ipnet_hoi.training.recipes import RECIPES

VARIANTS = {
    "everything": {},
    "no pose": {"cues": ("spatial", "semantic")},
    "no word vectors": {"cues": ("spatial", "pose")},
    "no spatial cue": {"cues": ("semantic", "pose")},
    "no visual graph": {"rounds": 0},
    "no semantic graph": {"semantic_graph": False},
}

if __name__ == "__main__":
    training, val = (read_labels(sys.argv[1], split=split) for split in ["train", "val"])
    path = Path(sys.argv[2])
    recipe = RECIPES["vspgmn-labels"]
    results = json.loads(path.read_text()) if path.exists() else {}  # an interrupted run goes on
    for seed in range(3):
        for name, changes in VARIANTS.items():
            if len(results.setdefault(name, [])) == seed:
                variant = replace(recipe, model=replace(recipe.model, **changes))
                run = train(training, None, variant, validation=val, epochs=4, validations=1, seed=seed, progress=False)
                results[name].append(round(100 * run.report.mean_ap, 2))
                path.write_text(json.dumps(results) + "\n")
