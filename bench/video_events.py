"""Event F1 on videos made from drifting photographs of Stanford 40.

python -m bench.video_events FOLDER [VIDEOS]

FOLDER has people.json, with one person and one action for each photograph, and images/.
"""

import itertools
import math
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ipnet_hoi import Predictor, read_labels
from ipnet_hoi.core.boxes import iou
from ipnet_hoi.predictor.video import Moment, video_writer
from ipnet_hoi.tracking.pace import EVERY

PANEL = 400  # pixels on each side
DRIFT = 16  # pixels, each way
RATE = 10
SECONDS = 10
OCCLUSION = 0.8  # seconds
SAME_BOX = 0.5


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
    "Two of the four `scenes` follow each other on each side, and each side is covered once."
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
            frame = Image.new("RGB", (2 * PANEL, PANEL), (60, 60, 60))
            for scene in scenes:
                is_covered = 0 <= time - covered_from[scene.side] < OCCLUSION
                if scene.start <= time < scene.end and not is_covered:
                    moved = scene.panel.rotate(0, Image.BILINEAR, translate=tuple(scene.shift(time)), fillcolor="grey")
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
    hits = sum(any(span[:2] == truth[:2] and temporal_iou(span, truth) >= 0.5 for span in spans) for truth in truths)
    return Counter(hits=hits, found=len(spans), true=len(truths))


def load_predictor(labels):
    return Predictor.load(verbs=[action.verb.replace("_", " ") for action in labels.vocabulary.actions])


def main(folder, videos=12):
    labels = read_labels(Path(folder) / "people.json", images=Path(folder) / "images")
    predictor = load_predictor(labels)
    supply = scenes_that_are_right(predictor, labels)
    random = np.random.default_rng(0)
    totals = {"smoothed": Counter(), "not smoothed": Counter()}
    with TemporaryDirectory() as scratch:
        for _ in range(int(videos)):
            scenes = list(itertools.islice(supply, 4))
            make_video(Path(scratch) / "clip.mp4", scenes, random)
            both = spans_in(predictor, Path(scratch) / "clip.mp4", scenes)
            for total, spans in zip(totals.values(), both, strict=True):
                total += counts(spans, scenes)
    for name, total in totals.items():
        f1 = 2 * total["hits"] / (total["found"] + total["true"])
        print(f"{name}: F1 {f1:.3f}, with {total['hits']} of {total['true']} events among {total['found']} found")


if __name__ == "__main__":
    main(*sys.argv[1:])
