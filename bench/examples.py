"""How well `ipnet-hoi train` learns Stanford 40's actions from folders of photographs, with no boxes.

python -m bench.examples OUT_DIR [--few] [--timing]

IPNET_HOI_SHARED names a folder with data/actions/train and data/actions/test, each with people.json and a folder for
each action in images/. --few rehearses on a handful of training photographs, and its figures mean nothing.
--timing compares the processor time of training and of predicting, in place of the scores.
"""

import argparse
import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ipnet_hoi import Predictor, evaluate, read_labels
from ipnet_hoi.cli import main
from ipnet_hoi.core.boxes import iou
from ipnet_hoi.core.images import open_image
from ipnet_hoi.core.vocabulary import name_key

SAME_PERSON = 0.5  # IoU
TRIOS = 3
TIMED_ACTIONS = 8
TIMED_PHOTOGRAPHS = 5  # of each action


@dataclass(frozen=True)
class Trial:
    "One training run."

    folders: dict[str, str]  # the name of each action's folder
    count: int  # of photographs in each


def trials(actions, options):
    "The trios are every thirteenth of the 40 actions, from the first, the second and the third."
    few = options.few
    some, many = (2, 3) if few else (5, 20)
    most = min(options.most or many, many)
    numbered = {action: f"{number:02}" for number, action in enumerate(actions)}
    planned = {
        f"named_{some}": Trial({action: action for action in actions}, some),
        f"numbered_{some}": Trial(numbered, some),
        f"numbered_{most}": Trial(numbered, most),
    }
    for first in range(1 if few else TRIOS):
        trio = actions[first :: len(actions) // 3][:3]
        planned[f"trio_{first + 1}"] = Trial({action: action for action in trio}, most)
    return planned


def copy_examples(images, trial, target):
    for action, name in trial.folders.items():
        (target / name).mkdir(parents=True)
        for path in sorted((images / action).iterdir())[: trial.count]:
            shutil.copyfile(path, target / name / path.name)
    return target


def trained(examples, run, cache, log):
    with open(log, "w") as file, contextlib.redirect_stdout(file):
        status = main(["train", str(examples), "--out", str(run), "--cache", str(cache)])
    if status:
        sys.exit(f"training on {examples.name} failed")
    return Predictor.load(run)


def long_tails(predictors, samples):
    "Each predictor's triplets at a threshold of 0. The frozen networks, which all share, see each photograph once."
    first = next(iter(predictors.values()))
    found = {name: {} for name in predictors}
    for sample in samples:
        image = open_image(sample.image)
        seen, _ = first.long_tail(image, first.given_boxes(image), sample.name)
        for name, predictor in predictors.items():
            found[name][sample.name] = predictor.triplets(seen)  # `refine` would only box objects, at a high cost
    return found


def with_folder_names(labels, trial):
    names = {name_key(action): name for action, name in trial.folders.items()}
    actions = [replace(each, verb=names.get(name_key(each.verb), each.verb)) for each in labels.vocabulary.actions]
    return replace(labels, vocabulary=replace(labels.vocabulary, actions=tuple(actions)))


def scores(labels, found, predictor):
    "Person mAP, and what is reported of the labelled people at the model's own threshold."
    known = {name_key(action.verb) for action in predictor.model.vocabulary.actions}
    own, others = [], []
    for sample in labels.samples:
        truth = labels.interactions(sample)
        reported = predictor.report(found[sample.name], predictor.threshold)
        is_theirs = iou(reported.human_boxes, truth.human_boxes[0]) >= SAME_PERSON
        said = set(map(name_key, reported[is_theirs].verbs))
        if (verb := name_key(truth.verbs[0])) in known:
            own.append(verb in said)
        else:
            others.append(bool(said))
    result = {"threshold": predictor.threshold, "finds_percent": round(100 * np.mean(own), 1)}
    if others:
        return result | {"false_percent": round(100 * np.mean(others), 1), "actions": sorted(known)}
    return result | {"person_map": round(100 * evaluate(labels, found, people_only=True).mean_ap, 2)}


def accuracy(data, work, options):
    few = options.few
    images = data / "train/images"
    actions = sorted(path.name for path in images.iterdir())[: 4 if few else None]
    split = data / ("train" if few else "test")
    labels = read_labels(split / "people.json", images=split / "images")
    if few:
        last = {f"{action}/{max((images / action).iterdir()).name}" for action in actions}
        labels = replace(labels, samples=[sample for sample in labels.samples if sample.name in last])

    planned = trials(actions, options)
    predictors = {}
    for name, trial in planned.items():
        examples = copy_examples(images, trial, work / "examples" / name)
        predictors[name] = trained(examples, work / name, options.cache or work / "cache", options.out / f"{name}.log")
        print(f"trained {name}", file=sys.stderr, flush=True)
    found = long_tails(predictors, labels.samples)
    results = {"scored_on": f"{len(labels)} photographs of {split.name}", "device": predictors[name].runs_on}
    for name, trial in planned.items():
        results[name] = scores(with_folder_names(labels, trial), found[name], predictors[name])
    return results


def processor_seconds(*arguments):
    "Of a command in a process of its own, with its start."
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "ipnet_hoi", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return round(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, 1)


def timing(data, work, few):
    images = data / "train/images"
    actions = sorted(path.name for path in images.iterdir())[: 2 if few else TIMED_ACTIONS]
    trial = Trial({action: action for action in actions}, 2 if few else TIMED_PHOTOGRAPHS)
    examples = copy_examples(images, trial, work / "examples")
    return {
        "photographs": len(actions) * trial.count,
        "predict": processor_seconds("predict", examples, "--no-draw", "--out", work / "found"),
        "train": processor_seconds("train", examples, "--out", work / "first"),
        "train_again": processor_seconds("train", examples, "--out", work / "again", "--cache", work / "first/cache"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--few", action="store_true")
    parser.add_argument("--timing", action="store_true")
    parser.add_argument("--cache", type=Path, help="keep the training photographs' features here")
    parser.add_argument("--most", type=int, help="photographs of each action in the larger runs (default: 20)")
    options = parser.parse_args()
    data = Path(os.environ["IPNET_HOI_SHARED"]) / "data/actions"
    options.out.mkdir(parents=True, exist_ok=True)
    started = time.perf_counter()
    with TemporaryDirectory() as folder:
        if options.timing:
            results = timing(data, Path(folder), options.few)
        else:
            results = accuracy(data, Path(folder), options)
    text = json.dumps(results | {"seconds": round(time.perf_counter() - started)}, indent=1)
    (options.out / ("examples_timing.json" if options.timing else "examples.json")).write_text(text)
    print(text)
