"""Scores vspgmn-open through the command line.

python -m bench.open_scores STEP FOLDER OUT

With Stanford 40 as FOLDER (people.json and images/), STEP is asked, pasted or described. With VRD's worn things
(labels.json and images/) it is worn. OUT receives the predictions.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from bench.box_head import IN_COCO
from ipnet_hoi.cli import main
from ipnet_hoi.core.boxes import iou
from ipnet_hoi.core.images import open_image
from ipnet_hoi.core.vocabulary import load_vocabulary, name_key
from ipnet_hoi.open.network import OpenConfig

PASTED_HEIGHT = 400
# The built-in phrases that count as naming each action.
NAMES = {
    "applauding": "clap",
    "blowing bubbles": "bubbles",
    "brushing teeth": "brush teeth",
    "cleaning the floor": "(mop|sweep|vacuum|scrub) (floor|street)",
    "climbing": "climb",
    "cooking": "cook|fry|stir|bake",
    "cutting trees": "cut down|(chop|saw) wood|chainsaw",
    "cutting vegetables": "chop veg|^cut (with knife|fruit|carrot|broccoli)",
    "drinking": "drink|sip",
    "feeding a horse": "feed horse",
    "fishing": "^fish|catch fish",
    "fixing a bike": "repair (bicycle|motorcycle)",
    "fixing a car": "repair (car|truck)|change tire",
    "gardening": "garden|^plant|water plants|dig|harvest|rake",
    "holding an umbrella": "umbrella",
    "jumping": "jump",
    "looking through a microscope": "microscope",
    "looking through a telescope": "telescope",
    "phoning": "talk on",
    "playing guitar": "play (bass )?guitar",
    "playing violin": "violin",
    "pouring liquid": "pour",
    "pushing a cart": "push (shopping cart|cart|wheelbarrow|stroller)",
    "reading": "read",
    "riding a bike": "ride bicycle",
    "riding a horse": "(ride|race|jump) horse",
    "rowing a boat": "^row|^paddle",
    "running": "^run",
    "shooting an arrow": "arrow",
    "smoking": "smoke",
    "taking photos": "take a photo|selfie",
    "texting message": "text on",
    "throwing a frisbee": "throw frisbee",
    "using a computer": "computer|(work|type) on",
    "walking the dog": "walk dog",
    "washing dishes": "wash (dishes|bowl|cup)",
    "watching tv": "watch tv",
    "waving hands": "^wave",
    "writing on a board": "write on (white|black)",
    "writing on a book": "write (in|on paper|on clip)",
}
WITHOUT_COCO_OBJECT = ("smoking", "playing guitar", "playing violin", "shooting an arrow")


def predict(images, out, *options):
    "Each image's lines."
    assert main(["predict", str(images), "--out", str(out), "--overwrite", "--no-draw", *options]) == 0
    lines = defaultdict(list)
    for line in map(json.loads, (out / "predictions.jsonl").read_text().splitlines()):
        lines[line["image"]].append(line)
    return lines


def lines_of(lines, box):
    return [line for line in lines if iou(np.array(line["human_box"]), np.array(box, dtype=float)) >= 0.5]


def people(folder):
    "The file, box and action of each labelled person."
    images = json.loads((folder / "people.json").read_text())["images"]
    return [(each["file"], each["boxes"][0]["box"], name_key(each["interactions"][0]["verb"])) for each in images]


def report_asked(lines, labelled):
    "A phrase scores the same alone, so one run also gives the figures for each action alone."
    actions = list(NAMES)
    scores = np.zeros((len(labelled), len(actions)))
    for row, (file, box, _) in enumerate(labelled):
        for line in lines_of(lines[file], box):
            column = actions.index(line["verb"])
            scores[row, column] = max(scores[row, column], line["score"])
    truth = np.array([action for _, _, action in labelled])[:, None] == actions
    hits = np.take_along_axis(truth & (scores > 0), np.argsort(-scores, axis=0, kind="stable"), axis=0)
    precisions = hits.cumsum(axis=0) / np.arange(1, len(hits) + 1)[:, None]
    mean_ap = ((precisions * hits).sum(axis=0) / truth.sum(axis=0)).mean()
    is_shown = scores >= OpenConfig.threshold
    print(f"person mAP {mean_ap:.1%}; finds {is_shown[truth].mean():.1%}, and {is_shown[~truth].mean():.2%} of others")


def asked(folder, out):
    report_asked(predict(folder / "images", out, "--verbs", ",".join(NAMES), "--threshold", "0"), people(folder))
    main(["evaluate", str(folder / "people.json"), str(out)])


def pasted(folder, out):
    "The photographs in random pairs, side by side at one height."
    everyone = people(folder)
    (out / "images").mkdir(parents=True, exist_ok=True)
    labelled = []
    for number, pair in enumerate(np.random.default_rng(0).permutation(len(everyone)).reshape(-1, 2)):
        parts = []
        for file, box, action in (everyone[row] for row in pair):
            image = open_image(folder / "images" / file)
            scale = PASTED_HEIGHT / image.height
            left = sum(part.shape[1] for part in parts)
            labelled.append((f"{number}.png", np.multiply(box, scale) + [left, 0, left, 0], action))
            parts.append(np.array(image.resize((round(image.width * scale), PASTED_HEIGHT))))
        Image.fromarray(np.hstack(parts)).save(out / f"images/{number}.png", compress_level=1)
    report_asked(predict(out / "images", out / "found", "--verbs", ",".join(NAMES), "--threshold", "0"), labelled)


def described(folder, out):
    lines = predict(folder / "images", out)
    coco = set(load_vocabulary("vcoco").objects) - {"person"}
    is_named = []
    counts = []
    suspects = []
    for file, box, action in people(folder):
        own = lines_of(lines[file], box)
        is_named.append(any(re.search(NAMES[action], f"{line['verb']} {line['object']}") for line in own))
        counts.append(len(own))
        if action in WITHOUT_COCO_OBJECT:
            suspects += [f"{file}: {line['verb']} {line['object']}" for line in own if line["object"] in coco]
    print(f"named {np.mean(is_named):.1%}; {np.mean(counts):.2f} triplets a person, and at most {max(counts)}")
    print("COCO's objects with smokers, musicians and archers, to be checked by eye:", suspects)


def worn(folder, out):
    images = json.loads((folder / "labels.json").read_text())["images"]
    things = [
        (each["file"], each["boxes"][link["person"]]["box"], link["verb"], each["boxes"][link["object"]])
        for each in images
        for link in each["interactions"]
    ]
    phrases = {f"{verb} {thing['class']}": None for _, _, verb, thing in things}
    lines = predict(folder / "images", out, "--verbs", ",".join(phrases), "--threshold", "0")

    def best_line(file, person, phrase):
        own = [line for line in lines_of(lines[file], person) if line["verb"] == phrase]
        return max(own, key=lambda line: line["score"], default={"score": 0, "object_box": None})

    is_boxed = defaultdict(list)
    is_told_apart = defaultdict(list)
    for file, person, verb, thing in things:
        name = thing["class"]
        best = best_line(file, person, f"{verb} {name}")
        box = np.array(best["object_box"] or [np.nan] * 4)
        if name not in IN_COCO:
            is_boxed[name].append(iou(box, np.array(thing["box"], dtype=float)) >= 0.5)
        if other := {"helmet": "hat", "hat": "helmet"}.get(name):
            is_told_apart[name].append(best["score"] > best_line(file, person, f"wear {other}")["score"])
    every = np.concatenate(list(is_boxed.values()))
    print(f"boxed {every.mean():.1%} of {len(every)}:", {name: f"{sum(x)}/{len(x)}" for name, x in is_boxed.items()})
    print("scores higher than the other:", {name: f"{sum(x)}/{len(x)}" for name, x in is_told_apart.items()})


if __name__ == "__main__":
    step, *paths = sys.argv[1:]
    {"asked": asked, "pasted": pasted, "described": described, "worn": worn}[step](*map(Path, paths))
