"""The IP-Net paper's Tables 3 and 4, as pair mAP with the real detector.

python -m bench.grouping LABELS IMAGES MODEL MODEL_WITHOUT_CENTER_POOL [CACHE_FOLDER]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from ipnet_hoi import evaluate, load_model, read_labels
from ipnet_hoi.evaluation.intervals import interval_around, resampled_means
from ipnet_hoi.ipnet.grouping import GROUPINGS, group
from ipnet_hoi.ipnet.thresholds import class_prior, threshold_table
from ipnet_hoi.model import for_inference
from ipnet_hoi.perception.cache import FeatureCache
from ipnet_hoi.perception.detectors import load_detector
from ipnet_hoi.perception.devices import Placement


def scorer(name, labels, cache):
    "Runs the network once, and returns a function from a grouping and point thresholds to their result."
    model = for_inference(load_model(name), Placement.of())
    prior = class_prior(model.counts)
    features = model.family.features(model.spec, model.placement)
    samples = [features(sample, cache) for sample in labels.samples]
    points = []
    streams = []
    for sample in samples:
        outputs = model.infer([sample])
        points += model.postprocessor.points(outputs, [sample])
        streams.append(model.postprocessor.streams(outputs, 0, sample))
    totals = model.counts.sum(axis=1)[model.vocabulary.takes_object]

    def score(grouping=model.config.grouping, thresholds=model.config.point_thresholds, with_streams=False):
        table = threshold_table(model.vocabulary, model.counts, *thresholds)
        found = {}
        for sample, own, own_streams in zip(labels.samples, points, streams, strict=True):
            tables = table, prior, own_streams if with_streams else None
            found[sample.name] = group(own, sample.given, sample.size, model.vocabulary, grouping, *tables)
        result = evaluate(labels, found, pairs_only=True).main
        usual = result.groups["mean"]
        rare = usual & (totals <= np.sort(totals[usual])[7])
        return replace(result, groups={"all": usual, "rare": rare, "others": usual & ~rare})

    return score


def figure(result, images, minus=None, classes="all"):
    "A mean with its 95% interval, or its gain over another. Both get the same weights, so a gain is paired."
    value = result.means[classes]
    draws = resampled_means(result, images)[classes]
    if minus is not None:
        value = value - minus.means[classes]
        draws = draws - resampled_means(minus, images)[classes]
    low, high = 100 * interval_around(value, draws)
    return f"{100 * value:{'' if minus is None else '+'}.1f} ({low:.1f} to {high:.1f})"


def main(path, images, with_pool, without_pool, cache=None):
    labels = read_labels(path, images=images)
    cache = FeatureCache(cache and Path(cache))
    choice = load_model(with_pool).detector
    detector = load_detector(choice.name, side=choice.side)
    samples = [replace(sample, detected=choice.selection(detector(sample.image, cache))) for sample in labels.samples]
    pooled, plain = (scorer(name, replace(labels, samples=samples), cache) for name in (with_pool, without_pool))

    steps = {
        "Points and the angle filter": plain(GROUPINGS["angle"]),
        "and the distance ratio": plain(GROUPINGS["angle+ratio"]),
        "and the interaction box": plain(GROUPINGS["angle+ratio+box"]),
        "Points and the interaction box alone": plain(GROUPINGS["box"]),
        "and corner distance": plain(GROUPINGS["paper"]),
        "and center-pool": pooled(GROUPINGS["paper"]),
        "Best fit in place of Algorithm 1": pooled(GROUPINGS["best-fit"]),
        "The model's own grouping": pooled(with_streams=True),
        "The same without center-pool": plain(with_streams=True),
    }
    for (title, result), before in zip(steps.items(), [None, *steps.values()], strict=False):
        print(f"| {title} | {figure(result, len(labels))} | {figure(result, len(labels), before) if before else ''} |")

    print()
    for title, pair in {**{str(t): (t, t) for t in [0.01, 0.02, 0.05, 0.08, 0.1]}, "Dynamic": (0.01, 0.05)}.items():
        result = pooled(GROUPINGS["paper"], pair)
        print(f"| {title} |", *(f"{figure(result, len(labels), classes=name)} |" for name in result.groups))


if __name__ == "__main__":
    main(*sys.argv[1:])
