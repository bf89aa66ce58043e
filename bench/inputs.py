"Generated inputs of any size, for the benchmark and the tests."

from dataclasses import replace

import numpy as np

from ipnet_hoi.core.records import Detections, Labels, Sample
from ipnet_hoi.core.triplets import TripletTable
from ipnet_hoi.core.vocabulary import load_vocabulary
from ipnet_hoi.data.predictions import Predictions
from ipnet_hoi.perception.poses import standing_pose


def random_boxes(rng, count, size=(640, 480)):
    corners = rng.random((count, 2)) * size * 0.7
    return np.hstack([corners, corners + 8 + rng.random((count, 2)) * size * 0.28])


def crowd(rng, people, things, features=0, size=(640, 480)):
    "True boxes of COCO's classes, with poses and perhaps features."
    boxes = random_boxes(rng, people + things, size)
    objects = load_vocabulary("vcoco").objects
    labels = ["person"] * people + [objects[n] for n in rng.integers(1, 80, things)]
    poses = np.array([standing_pose(box) for box in boxes]).reshape(-1, 17, 3)
    poses[..., :2] += rng.normal(0, 3, (len(boxes), 17, 2))
    poses[people:] = 0
    looks = rng.normal(size=(len(boxes), features)).astype(np.float32) if features else None
    return replace(Detections.of(boxes, labels, poses=poses), features=looks)


def hico_like_labels(rng, images):
    "Labels with HICO-DET's classes and its 3.5 pairs an image."
    hico = load_vocabulary("hico")
    samples = []
    for number in range(images):
        classes = [hico.classes[n] for n in rng.integers(600, size=rng.integers(8))]
        names = [name for _, thing in classes for name in ("person", hico.objects[thing])]
        links = np.array([[2 * n, action, 2 * n + 1] for n, (action, _) in enumerate(classes)], dtype=np.int64)
        found = Detections.of(random_boxes(rng, len(names)).round(), names)
        samples.append(Sample(f"HICO_test2015_{number + 1:08d}.jpg", (640, 480), found, links.reshape(-1, 3)))
    return Labels(hico, samples)


def guesses(rng, labels, each=100):
    "`each` triplets an image: a fifth near a true pair, and the others anywhere with any class."
    classes = np.array(labels.vocabulary.classes)
    count = each * len(labels)
    actions, things = classes[rng.integers(len(classes), size=count)].T
    images = np.arange(count) // each
    humans = random_boxes(rng, count)
    objects = random_boxes(rng, count)
    for number, sample in enumerate(labels.samples):
        if len(truth := labels.interactions(sample)):
            near = truth[rng.integers(len(truth), size=each // 5)]
            rows = number * each + np.arange(each // 5)
            shift = np.tile(rng.normal(0, 8, (len(near), 2)), 2)
            humans[rows] = near.human_boxes + shift
            objects[rows] = near.object_boxes + shift
            actions[rows] = near.action_ids
            things[rows] = near.object_ids
    found = TripletTable(labels.vocabulary, humans.round(2), actions, things, objects.round(2), rng.random(count))
    return Predictions([sample.name for sample in labels.samples], images, found)
