"""What a model loses when the boxes come without the default detector's features, as any other detector's do.

python -m bench.other_boxes LABELS IMAGES MODEL
"""

import sys
from dataclasses import replace

from bench.verbs import CLASSES
from ipnet_hoi import Predictor, evaluate, read_labels
from ipnet_hoi.core.images import sample_image


def main(path, images, model):
    labels = read_labels(path, images=images)
    phrases = [f"{name}={phrase}" for name, (phrase, _) in CLASSES.items()]
    predictor = Predictor.load(model, verbs=phrases if model == "vspgmn-open" else None)
    found = {"with features": {}, "without": {}}
    for sample in labels.samples:
        image = sample_image(sample)
        boxes = predictor.detect(image)
        bare = replace(boxes, features=None, described_by=None)
        found["with features"][sample.name] = predictor(image, boxes, threshold=0)
        found["without"][sample.name] = predictor(image, bare, threshold=0)
    for name, own in found.items():
        print(f"| {model}, {name} | {100 * evaluate(labels, own, pairs_only=True).mean_ap:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
