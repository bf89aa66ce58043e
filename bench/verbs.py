"""What the image-text model is worth on V-COCO's labels, through the command line.

python -m bench.verbs LABELS IMAGES [OPTION_OF_PREDICT...]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.timing import COMMAND, run

# Each class of V-COCO as a phrase, and the verb of HICO-DET that means the same.
CLASSES = {
    "hold_obj": ("holding", "hold"),
    "sit_instr": ("sitting on", "sit_on"),
    "ride_instr": ("riding", "ride"),
    "look_obj": ("looking at", None),
    "hit_instr": ("hitting with", None),
    "hit_obj": ("hitting", "hit"),
    "eat_obj": ("eating", "eat"),
    "eat_instr": ("eating with", None),
    "jump_instr": ("jumping with", "jump"),
    "lay_instr": ("lying on", "lie_on"),
    "talk_on_phone_instr": ("talking on", "talk_on"),
    "carry_obj": ("carrying", "carry"),
    "throw_obj": ("throwing", "throw"),
    "catch_obj": ("catching", "catch"),
    "cut_instr": ("cutting with", "cut_with"),
    "cut_obj": ("cutting", "cut"),
    "work_on_computer_instr": ("working on", "type_on"),
    "ski_instr": ("skiing on", None),
    "surf_instr": ("surfing on", None),
    "skateboard_instr": ("skateboarding on", None),
    "drink_instr": ("drinking from", "drink_with"),
    "kick_obj": ("kicking", "kick"),
    "read_obj": ("reading", "read"),
    "snowboard_instr": ("snowboarding on", None),
}


def scores(labels, images, options, names):
    "The pair scores of `predict` with `options`, for those of its verbs that `names` maps to V-COCO's."
    with TemporaryDirectory() as folder:
        run(*COMMAND, "predict", images, "--threshold", 0, "--no-draw", "--out", folder, *options)
        lines = map(json.loads, (path := Path(folder) / "predictions.jsonl").read_text().splitlines())
        path.write_text("".join(json.dumps(x | {"verb": names[x["verb"]]}) + "\n" for x in lines if x["verb"] in names))
        flags = "--pairs-only", "--json", "--intervals"
        return json.loads(run(*COMMAND, "evaluate", labels, path, "--images", images, *flags))


def main(labels, images, *options):
    labels, images = Path(labels).resolve(), Path(images).resolve()
    phrases = ",".join(f"{name}={phrase}" for name, (phrase, _) in CLASSES.items())
    report = scores(labels, images, ["--verbs", phrases, *options], {name: name for name in CLASSES})
    low, high = report["intervals"]["pair"]["mean"]
    print(f"| --verbs | {100 * report['pair']['mean']:.1f} ({100 * low:.1f} to {100 * high:.1f}) |", flush=True)

    shared = {verb: name for name, (_, verb) in CLASSES.items() if verb}
    for model in [["--model", "vspgmn-hico"], ["--model", "vspgmn-hico", "--eyes"]]:
        aps = scores(labels, images, [*model, *options], shared)["pair"]["ap"]
        own = [aps[name] for name in shared.values() if name in aps]
        print(f"| {' '.join(model)}, {len(own)} shared verbs | {100 * np.mean(own):.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
