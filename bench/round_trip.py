"""How much of V-COCO's labels survives being made into points, decoded and grouped among all true boxes.

python -m bench.round_trip VCOCO_FOLDER
"""

import sys

import numpy as np

from ipnet_hoi import read_labels
from ipnet_hoi.core.letterbox import Letterbox
from ipnet_hoi.ipnet.decoding import perfect_points
from ipnet_hoi.ipnet.grouping import GROUPINGS, group
from ipnet_hoi.ipnet.thresholds import threshold_table
from ipnet_hoi.model.classes import count_classes


def _boxed(found):
    found = found[found.has_object]
    return set(map(tuple, np.column_stack([found.human_boxes, found.action_ids, found.object_boxes]).tolist()))


def round_trip(labels, training, names=("best-fit", "paper")):
    "Recall and precision of the boxed pairs for each grouping, with the possible classes learned from `training`."
    table = threshold_table(labels.vocabulary, count_classes(training))
    counts = np.zeros((len(names), 3))
    for sample in labels.samples:
        truth = labels.interactions(sample)
        points = perfect_points(truth, Letterbox(sample.size, 512))
        wanted = _boxed(truth)
        for row, name in enumerate(names):
            got = _boxed(group(points, sample.detections, sample.size, labels.vocabulary, GROUPINGS[name], table))
            counts[row] += len(got & wanted), len(wanted), len(got)
    return {name: (right / wanted, right / got) for name, (right, wanted, got) in zip(names, counts, strict=True)}


if __name__ == "__main__":
    val, train = (read_labels(sys.argv[1], split=split) for split in ["val", "train"])
    for name, (recall, precision) in round_trip(val, train, list(GROUPINGS)).items():
        print(f"{name:16} recall {100 * recall:5.1f}  precision {100 * precision:5.1f}")
