"""Rebuilds the box head, and scores it on worn things.

python -m bench.box_head COCO WORN_TRAIN WORN_TEST OUT

COCO has images/ and instances.json with poses. The other two have images/ and labels.json. OUT receives
box_head.safetensors, and before_worn.safetensors, which has seen COCO alone.
"""

import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from ipnet_hoi.core.boxes import as_boxes, iou, sides
from ipnet_hoi.core.images import open_image
from ipnet_hoi.data.formats import read_labels
from ipnet_hoi.open.box_training import box_example, calibrate_box_head, teach_box_head, train_box_head
from ipnet_hoi.open.crops import person_windows
from ipnet_hoi.open.features import patch_encoder
from ipnet_hoi.open.locating import MIN_CONFIDENCE, close_ups, is_small, locate_objects, look_closer
from ipnet_hoi.open.patches import OBJECT_PROMPT, PatchEncoder
from ipnet_hoi.open.worn import OTHERWISE, WORN_ON, body_parts, worn_things
from ipnet_hoi.perception.detectors import Detector, Selection, load_detector
from ipnet_hoi.perception.devices import Placement
from ipnet_hoi.perception.image_text import image_tower, text_tower

BACKGROUND = (
    "person,man,woman,face,hair,hand,arm,leg,shirt,pants,shoes,hat,wall,floor,sky,grass,tree,background,room,street,"
    "water,snow,building,dining table,chair,car,bottle,bag,paper,bowl,dog,phone"
).split(",")
IN_COCO = {"bag", "phone", "tie", "umbrella"}  # of the worn things
NOT_WORN = ["cake", "clock", "giraffe", "horse", "kite", "laptop", "pizza", "scissors", "toaster"]
OTHER_HEADWEAR = {"hat": "helmet", "helmet": "hat"}
NONE = as_boxes([])


@dataclass
class Perception:
    "The frozen networks."

    detector: Detector
    encode: PatchEncoder
    vectors: dict  # by name


def load_perception(placement, names):
    encode = patch_encoder(image_tower(placement))
    names = sorted({*names, *BACKGROUND, *NOT_WORN, *chain(*WORN_ON.values(), *OTHERWISE.values())})
    vectors = text_tower(placement)([OBJECT_PROMPT.format(name) for name in names]).cpu().numpy()

    @torch.no_grad()
    def encode_compactly(image, windows):
        return encode(image, windows).to(placement.device, torch.float16)  # all examples then take 2.5 GB

    return Perception(load_detector(placement=placement), encode_compactly, dict(zip(names, vectors, strict=True)))


def gaps(boxes, person):
    "The distance from each of `boxes` to the box `person`, which is 0 where they touch."
    return np.maximum(boxes[:, :2] - person[2:], person[:2] - boxes[:, 2:]).clip(min=0).max(axis=1)


def main_people(detections):
    "The rows of those of the three largest people with a pose who touch an object."
    joints = (detections.poses[..., 2] > 0).sum(axis=1)
    rows = np.flatnonzero(detections.is_person & (joints >= 5) & (sides(detections.boxes).max(axis=1) > 110))
    rows = rows[np.argsort(-sides(detections.boxes[rows]).prod(axis=1))][:3]
    objects = detections.boxes[~detections.is_person]
    return [row for row in rows if (iou(objects, detections.boxes[row]) > 0).any()]


def nearest_objects(detections, person):
    "Of each class, the boxes that touch `person`, or else the nearest."
    things = {}
    for name in dict.fromkeys(detections.labels[~detections.is_person]):
        boxes = detections.boxes[detections.labels == name]
        distances = gaps(boxes, person)
        things[name] = boxes[distances <= distances.min() + 0.01 * sides(person).max()]
    return things


def close_up_examples(perception, image, window, person, things, most, rng):
    "Examples like those of the second look, around a rough guess at each of at most `most` small things."
    boxes = as_boxes([box for name, own in things.items() if name not in WORN_ON["hands"] for box in own])
    boxes = rng.permutation(boxes[is_small(boxes, window)])[:most]
    guesses = boxes + np.tile(sides(boxes), 2) * rng.uniform(-0.4, 0.4, boxes.shape)
    closer = close_ups(guesses, window, image.size)
    return [box_example(perception.encode(image, own[None]), own, person, things) for own in closer]


def coco_examples(perception, labels, sample, rng):
    "True boxes of objects, and clothes from poses. Every other person also gets a close-up."
    detections = sample.detections
    if detections.poses is None:
        return []
    image = open_image(sample.image)
    absent = [name for name in labels.vocabulary.objects if name not in detections.labels]
    examples = []
    for row in main_people(detections):
        person = detections.boxes[row]
        (window,) = person_windows(person[None], image.size)
        patches = perception.encode(image, window[None])
        parts = body_parts(detections.poses[row], person)
        things = worn_things(parts, patches.embeddings[0].float().cpu().numpy(), window, perception.vectors)
        things |= nearest_objects(detections, person)
        things |= dict.fromkeys(rng.choice(absent, 6, replace=False).tolist(), NONE)
        examples.append(box_example(patches, window, person, things))
        examples += close_up_examples(perception, image, window, person, things, rng.integers(2), rng)
    return examples


def wearers(perception, sample):
    "For each labelled person: the detector's box of them, or None, and the boxes of their things by name."
    detections = sample.detections
    selected = Selection()(perception.detector(sample.image))
    detected = selected.boxes[selected.is_person]
    for human in np.unique(sample.links[:, 0]):
        things = defaultdict(list)
        for row in sample.links[sample.links[:, 0] == human, 2]:
            things[detections.labels[row]].append(detections.boxes[row])
        overlaps = iou(detected, detections.boxes[human])
        person = detected[overlaps.argmax()] if overlaps.max(initial=0) >= 0.5 else None
        yield person, {name: as_boxes(boxes) for name, boxes in things.items()}


def worn_examples(perception, sample, rng):
    image = open_image(sample.image)
    examples = []
    for person, things in wearers(perception, sample):
        if person is not None:
            absent = NOT_WORN + [other for name, other in OTHER_HEADWEAR.items() if name in things]
            things = dict.fromkeys(absent, NONE) | things
            (window,) = person_windows(person[None], image.size)
            examples.append(box_example(perception.encode(image, window[None]), window, person, things))
            examples += close_up_examples(perception, image, window, person, things, 3, rng)
    return examples


def split(examples_by_image, every):
    "The examples for training, and those of every so many images for calibration."
    training = []
    held_out = []
    for number, examples in enumerate(examples_by_image):
        (training if number % every else held_out).extend(examples)
    return training, held_out


def without(examples, names):
    return [
        replace(example, things={name: boxes for name, boxes in example.things.items() if name not in names})
        for example in examples
    ]


def rebuild(perception, coco, worn, bfloat16):
    "The head that has seen COCO alone, and the one that ships."
    rng = np.random.default_rng(0)
    vectors = perception.vectors
    coco_training, coco_held_out = split([coco_examples(perception, coco, own, rng) for own in coco.samples], 12)
    worn_training, worn_held_out = split([worn_examples(perception, own, rng) for own in worn.samples], 5)
    before = train_box_head(coco_training, vectors, BACKGROUND, steps=4000, bfloat16=bfloat16)
    calibrate_box_head(before, coco_held_out, vectors)

    labelled = set(worn.vocabulary.objects) - IN_COCO  # true boxes now replace those from poses
    training = without(coco_training, labelled) + 3 * worn_training
    after = teach_box_head(before, training, vectors, steps=500, learning_rate=3e-4, bfloat16=bfloat16)
    calibrate_box_head(after, without(coco_held_out, labelled) + worn_held_out, vectors)
    return before, after


def ask(head, perception, image, person, names):
    "The answers about one person, at first sight and after the closer look."
    people = np.tile(person, (len(names), 1))
    windows = person_windows(people, image.size)
    patches = perception.encode(image, windows[:1])[[0] * len(names)]
    texts = np.stack([perception.vectors[name] for name in names])
    first = locate_objects(head, patches, windows, people, texts)
    return first, look_closer(head, perception.encode, image, first, windows, people, texts)


def score(head, perception, samples):
    "Prints the share of the things that COCO lacks whose box is shown and has an IoU of 0.5."
    hits = defaultdict(list)  # by name: at first sight, and after the closer look
    told_apart = defaultdict(list)
    for sample in samples:
        image = open_image(sample.image)
        for person, things in wearers(perception, sample):
            names = [name for name in things if name not in IN_COCO]
            if person is None or not names:
                for name in names:
                    hits[name] += [[False, False]] * len(things[name])
                continue
            headwear = [name for name in names if name in OTHER_HEADWEAR]
            asked = names + [OTHER_HEADWEAR[name] for name in headwear if OTHER_HEADWEAR[name] not in names]
            looks = ask(head, perception, image, person, asked)
            for row, name in enumerate(names):
                hits[name] += [
                    [iou(look.boxes[row], box) >= 0.5 and look.confidences[row] >= MIN_CONFIDENCE for look in looks]
                    for box in things[name]
                ]
            confidences = dict(zip(asked, looks[1].confidences, strict=True))
            for name in headwear:
                told_apart[name].append(confidences[name] > confidences[OTHER_HEADWEAR[name]])
    for name, rows in [("all", sum(hits.values(), [])), *sorted(hits.items())]:
        first, closer = np.mean(rows, axis=0)
        print(f"{name:12}{len(rows):4} things  {first:6.1%} at first sight  {closer:6.1%} after the closer look")
    for name, rows in told_apart.items():
        print(f"{name} has more confidence than {OTHER_HEADWEAR[name]} for {sum(rows)} of its {len(rows)} wearers")


def main(coco_folder, training_folder, test_folder, out):
    coco = read_labels(coco_folder / "instances.json", images=coco_folder / "images")
    training = read_labels(training_folder / "labels.json", images=training_folder / "images")
    test = read_labels(test_folder / "labels.json", images=test_folder / "images")
    placement = Placement.of()
    perception = load_perception(placement, chain(*(labels.vocabulary.objects for labels in [coco, training, test])))
    out.mkdir(parents=True, exist_ok=True)
    heads = rebuild(perception, coco, training, placement.bfloat16)
    for name, head in zip(["before_worn", "box_head"], heads, strict=True):
        save_file(head.state_dict(), out / f"{name}.safetensors")
        print(name)
        score(head, perception, test.samples)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
