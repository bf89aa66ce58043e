"""Event F1 on videos made from drifting photographs of Stanford 40.

python -m bench.video_events --split test --out runs/video_events

IPNET_HOI_SHARED has data/actions/SPLIT, with people.json (one person and one action for each photograph) and
images/. The model is asked for the 40 actions, and only photographs whose action it reports on the still are used.
A video shows two of them side by side. Each gives way to another at a known time, and a card hides one person on each
side for a while. A labelled person's event is right if it has their action and a temporal IoU of at least 0.5.
Events of the unlabelled people, and of actions that the model also reports on the still, are not counted.
"""

import argparse
import itertools
import math
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ipnet_hoi import Predictor, read_labels
from ipnet_hoi.core.boxes import iou
from ipnet_hoi.core.files import write_json
from ipnet_hoi.predictor.video import Moment, video_writer
from ipnet_hoi.tracking.pace import EVERY

PANEL = 400  # pixels on each side
DRIFT = 16  # pixels, each way
RATE = 10
SECONDS = 10
OCCLUSION = 0.8  # seconds
SAME_BOX = 0.5
SAME_SPAN = 0.5


class Span(NamedTuple):
    side: int
    verb: str
    start: float
    end: float


@dataclass
class Scene:
    "One photograph in one half of a video."

    panel: Image.Image
    box: np.ndarray  # of its labelled person
    right: str  # what the model rightly says of the still
    others: set  # what else it says of that person there
    side: int = 0
    start: float = 0
    end: float = SECONDS

    def shift(self, time):
        return DRIFT * np.array([math.sin(0.9 * time + self.side), math.cos(0.7 * time + self.side)])

    def box_at(self, time):
        return self.box + np.tile(self.shift(time) + [self.side * PANEL, 0], 2)


def as_panel(sample):
    with Image.open(sample.image) as photograph:
        fitted = ImageOps.contain(photograph.convert("RGB"), (PANEL, PANEL))
    corner = (PANEL - np.array(fitted.size)) // 2
    panel = Image.new("RGB", (PANEL, PANEL), "grey")
    panel.paste(fitted, tuple(corner.tolist()))
    return panel, sample.detections.boxes[0] * fitted.width / sample.size[0] + np.tile(corner, 2)


def scenes_that_are_right(predictor, labels, seed=0):
    "The photographs, in random order, whose labelled action the model reports on the still."
    for row in np.random.default_rng(seed).permutation(len(labels)):
        sample = labels.samples[row]
        panel, box = as_panel(sample)
        found = predictor(panel)
        own = found[iou(found.human_boxes, box) > SAME_BOX]
        said = set(own.verbs)
        right = labels.vocabulary.actions[sample.links[0, 1]].verb.replace("_", " ")
        if right in said:
            yield Scene(panel, box, right, said - {right})


def make_video(path, scenes, random):
    "Two of the four `scenes` follow each other on each side, and one person on each side is covered once."
    covered_from = []
    for side in (0, 1):
        first, second = scenes[2 * side : 2 * side + 2]
        first.side = second.side = side
        first.end = second.start = random.uniform(3, SECONDS - 3)
        longer = first if first.end > SECONDS / 2 else second
        covered_from.append(random.uniform(longer.start + 1.2, longer.end - 1.2 - OCCLUSION))
    with video_writer(path) as write:
        for number in range(SECONDS * RATE):
            time = number / RATE
            frame = Image.new("RGB", (2 * PANEL, PANEL))
            for scene in scenes:
                if scene.start <= time < scene.end:
                    moved = scene.panel.rotate(0, Image.BILINEAR, translate=tuple(scene.shift(time)), fillcolor="grey")
                    if 0 <= time - covered_from[scene.side] < OCCLUSION:
                        card = scene.box + np.tile(scene.shift(time), 2)
                        moved.paste("dimgrey", card.round().astype(int).tolist())
                    frame.paste(moved, (scene.side * PANEL, 0))
            write(Moment(number, Fraction(number, RATE), Fraction(RATE)), frame)


def spans_in(predictor, path, scenes):
    "The labelled people's events, and the unbroken runs of their lines, which are the events without smoothing."
    events = []
    steps = defaultdict(list)
    sides = defaultdict(Counter)  # how often each track is a labelled person
    for step, found in enumerate(predictor.stream(path, on_event=events.append)):
        for track, box in zip(found.detection_tracks, found.detections.boxes, strict=True):
            for scene in scenes:
                if scene.start <= found.time < scene.end and iou(box, scene.box_at(found.time)) > SAME_BOX:
                    sides[track][scene.side, scene.start] += 1
        for key in set(zip(found.tracks, found.verbs, strict=True)):
            steps[key].append(step)

    def labelled(track, verb, start, end):
        "The span, unless it is mostly of somebody without a label, or of something that the still has as well."
        for scene in scenes:
            is_there = scene.start <= (start + end) / 2 < scene.end and sides[track][scene.side, scene.start] > 1
            if is_there and verb not in scene.others:
                return [Span(scene.side, verb, start, end)]
        return []

    smoothed = [span for event in events for span in labelled(event.track, event.verb, event.start, event.end)]
    raw = []
    for (track, verb), numbers in steps.items():
        for _, run in itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
            unbroken = [number for _, number in run]
            raw += labelled(track, verb, unbroken[0] * EVERY, (unbroken[-1] + 1) * EVERY)
    return smoothed, raw


def temporal_iou(first, second):
    shared = min(first.end, second.end) - max(first.start, second.start)
    return max(shared, 0) / (max(first.end, second.end) - min(first.start, second.start))


def counts(spans, scenes):
    truths = [Span(scene.side, scene.right, scene.start, scene.end) for scene in scenes]
    hits = sum(
        any(span[:2] == truth[:2] and temporal_iou(span, truth) >= SAME_SPAN for span in spans) for truth in truths
    )
    return Counter(hits=hits, found=len(spans), true=len(truths))


def with_f1(total):
    return {"f1": round(2 * total["hits"] / (total["found"] + total["true"]), 4), **total}


def load_predictor(labels):
    return Predictor.load(verbs=[action.verb.replace("_", " ") for action in labels.vocabulary.actions])


def results(predictor, labels, scratch):
    "The figures so far, after each video."
    supply = scenes_that_are_right(predictor, labels)
    random = np.random.default_rng(0)
    totals = {"smoothed": Counter(), "not_smoothed": Counter()}
    for videos, scenes in enumerate(zip(*[supply] * 4, strict=False), 1):
        make_video(scratch / "clip.mp4", scenes, random)
        both = spans_in(predictor, scratch / "clip.mp4", scenes)
        for total, spans in zip(totals.values(), both, strict=True):
            total.update(counts(spans, scenes))
        yield {"videos": videos} | {name: with_f1(total) for name, total in totals.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--split", choices=["train", "test"], required=True, help="choose settings only on train")
    parser.add_argument("--out", type=Path, required=True, help="the folder for video_events_SPLIT.json")
    parser.add_argument("--videos", type=int, default=25, help="each has four true events")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no further video after this long")
    options = parser.parse_args()

    started = monotonic()
    shared = Path(os.environ.get("IPNET_HOI_SHARED", Path(__file__).parents[2] / "shared"))
    folder = shared / "data/actions" / options.split
    labels = read_labels(folder / "people.json", images=folder / "images")
    predictor = load_predictor(labels)
    options.out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        for result in itertools.islice(results(predictor, labels, Path(scratch)), options.videos):
            result |= {"split": options.split, "device": predictor.runs_on, "seconds": round(monotonic() - started)}
            write_json(options.out / f"video_events_{options.split}.json", result)
            print(result, flush=True)
            if monotonic() - started > options.seconds:
                break


if __name__ == "__main__":
    main()
