"""Makes the soft labels that the V-COCO models learn from.

python -m bench.vcoco_models SOFT.json IMAGES OUT.json

SOFT.json has a model's labels for true boxes and poses. That teacher sees no pixels, so vspgmn-open gives a second
opinion on the same boxes, and OUT.json has a weighted mean of the two.
"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from bench.open_model import POSTURES
from ipnet_hoi.data.formats import read_labels, write_labels
from ipnet_hoi.model.saved import load_model
from ipnet_hoi.open.asking import ask
from ipnet_hoi.open.lexicon import lexicon
from ipnet_hoi.perception.devices import Placement

PAIR_SHARE = 0.3  # of the teacher that sees
POSTURE_SHARE = 0.5
LEAST_WEIGHT = 0.02


def mixed(sample, seen, vocabulary):
    "`sample` with its links' weights moved towards the scores of the triplets `seen`."
    actions = vocabulary.action_ids(action.name for action in seen.vocabulary.actions)[seen.action_ids]
    opinions = defaultdict(float)
    links = zip(seen.human_rows.tolist(), actions.tolist(), seen.object_rows.tolist(), strict=True)
    for link, score in zip(links, seen.scores, strict=True):
        opinions[link] = max(opinions[link], score)
    first = dict(zip(map(tuple, sample.links.tolist()), sample.link_weights, strict=True))
    postures = {action for action in actions.tolist() if not vocabulary.takes_object[action]}

    weights = {}
    for link in sorted(first.keys() | opinions.keys()):
        _, action, thing = link
        share = PAIR_SHARE if thing >= 0 and action in actions and action not in postures else 0
        if thing < 0 and action in postures:
            share = POSTURE_SHARE
        weights[link] = (1 - share) * first.get(link, 0) + share * opinions[link]
    kept = {link: weight for link, weight in weights.items() if weight >= LEAST_WEIGHT}
    return replace(
        sample, links=np.array(list(kept), dtype=np.int64).reshape(-1, 3), weights=np.round([*kept.values()], 3)
    )


def second_opinion(labels):
    texts = POSTURES | {name: wordings[0] for name, wordings in lexicon().vcoco_wording.items()}
    model = ask(load_model("vspgmn-open").place(Placement.of()), texts).place(Placement.of())
    samples = tqdm(labels.samples, desc="looking", disable=None)
    samples = [mixed(sample, model.interact([sample])[0], labels.vocabulary) for sample in samples]
    return replace(labels, samples=samples, labelled_by=f"{labels.labelled_by} and vspgmn-open")


if __name__ == "__main__":
    soft, images, out = sys.argv[1:]
    write_labels(second_opinion(read_labels(soft, images=images)), out)
