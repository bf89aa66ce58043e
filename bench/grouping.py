"""The IP-Net paper's Tables 3 and 4, as pair mAP with the real detector.

python -m bench.grouping LABELS IMAGES MODEL MODEL_WITHOUT_CENTER_POOL [CACHE_FOLDER]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from ipnet_hoi import evaluate, load_model, read_labels
from ipnet_hoi.evaluation.intervals import resampled_means
from ipnet_hoi.ipnet.grouping import GROUPINGS, group
from ipnet_hoi.ipnet.thresholds import class_prior, threshold_table
from ipnet_hoi.perception.cache import FeatureCache
from ipnet_hoi.perception.detectors import load_detector
from ipnet_hoi.perception.devices import Placement


def scorer(name, labels, cache):
    "Runs the network once, and returns a function from a grouping and point thresholds to their result."
    model = load_model(name).frozen(Placement.of())
    model.cache = cache
    points = [model.points(model.infer([sample]), [sample])[0] for sample in labels.samples]
    prior = class_prior(model.counts)
    totals = np.array([model.counts[n].sum() for n, action in enumerate(model.vocabulary.actions) if action.role])

    def score(grouping=model.config.grouping, thresholds=model.config.point_thresholds):
        table, pairs = (
            threshold_table(model.vocabulary, model.counts, *thresholds),
            zip(points, labels.samples, strict=True),
        )
        found = {s.name: group(own, s.given, s.size, model.vocabulary, grouping, table, prior) for own, s in pairs}
        result = evaluate(labels, found, pairs_only=True).main
        usual = result.groups["mean"]
        rare = usual & (totals <= np.sort(totals[usual])[7])
        return replace(result, groups={"all": usual, "rare": rare, "others": usual & ~rare})

    return score


def spread(value, draws):
    low, high = np.percentile(draws - draws.mean(), [2.5, 97.5]) + value
    return f"{100 * value:.1f} ({100 * low:.1f} to {100 * high:.1f})"


if __name__ == "__main__":
    labels, cache = (
        read_labels(sys.argv[1], images=sys.argv[2]),
        FeatureCache(Path(sys.argv[5]) if sys.argv[5:] else None),
    )
    choice = load_model(sys.argv[3]).detector
    detector = load_detector(choice.name, side=choice.side)
    labels = replace(
        labels, samples=[replace(s, detected=choice.selection(detector(s.image, cache))) for s in labels.samples]
    )
    pooled, plain = (scorer(name, labels, cache) for name in sys.argv[3:5])

    steps = {"points, angle filter": "angle", "+ distance ratio": "angle+ratio", "+ interaction box": "angle+ratio+box"}
    results = {"points alone": plain(replace(GROUPINGS["angle"], min_angle=None))}
    results |= {title: plain(GROUPINGS[name]) for title, name in steps.items()}
    results |= {
        "interaction box, corner distance": plain(GROUPINGS["paper"]),
        "+ center-pool": pooled(GROUPINGS["paper"]),
    }
    results |= {"our grouping": pooled(), "our grouping, no center-pool": plain()}
    before = None
    for title, result in results.items():
        now = result.means["all"], resampled_means(result, len(labels))["all"]  # the same weights, so gains are paired
        print(f"| {title} | {spread(*now)} | {spread(now[0] - before[0], now[1] - before[1]) if before else ''} |")
        before = now

    print()
    for title, pair in {**{str(t): (t, t) for t in [0.01, 0.02, 0.05, 0.08, 0.1]}, "dynamic": (0.01, 0.05)}.items():
        print(f"| {title} |", *(f"{100 * mean:.1f} |" for mean in pooled(GROUPINGS["paper"], pair).means.values()))
