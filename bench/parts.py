"Grouping and the graph network, against their literal forms; and start-up."

import sys
from dataclasses import replace

import numpy as np
import torch

from bench import literal
from bench.inputs import crowd
from bench.timing import COMMAND, Row, run, seconds
from ipnet_hoi import load_vocabulary
from ipnet_hoi.core.letterbox import Letterbox
from ipnet_hoi.core.records import link
from ipnet_hoi.ipnet.decoding import decode
from ipnet_hoi.ipnet.grouping import GROUPINGS, group
from ipnet_hoi.ipnet.targets import draw_heatmaps, draw_vectors, target_rows
from ipnet_hoi.model import build_model, for_inference
from ipnet_hoi.model.batches import collate
from ipnet_hoi.perception.devices import Placement
from ipnet_hoi.vspgmn.family import VSPGMNConfig

SIZE = (512, 512)


def _grouping(rng, people, things):
    hico = replace(load_vocabulary("hico"), classes=(), rare=())
    frame = Letterbox(SIZE, 512)
    found = crowd(rng, people, things, size=SIZE)
    truth = link(hico, found, rng.integers([0, 0, people], [people, 117, len(found)], (100, 3)))
    rows = target_rows(truth, frame)[None]
    heat = draw_heatmaps(rows, 117, 128) * torch.rand(1, 117, 1, 1) * 0.9 + torch.rand(1, 117, 128, 128) * 0.01
    vectors = draw_vectors(rows, 128)
    plain = (found.boxes.tolist(), found.scores.tolist(), found.is_person.tolist())
    baseline = seconds(lambda: literal.algorithm_1(literal.decode_per_class(heat[0], vectors[0]), *plain), 5)
    for name in ["paper", "best-fit"]:
        ours = seconds(
            lambda n=name: group(decode(heat, vectors, [frame], floor=0.05)[0], found, SIZE, hico, GROUPINGS[n]), 30
        )
        yield Row(f"decoding and `{name}` grouping, {people} × {things} boxes", 1000 * ours, 1000 * baseline, "ms")


@torch.no_grad()
def _graph(rng, people, things):
    model = build_model(VSPGMNConfig(text_encoder=""), load_vocabulary("hico"))
    network = model.network.eval()
    found = crowd(rng, people, things, 1024, SIZE)
    boxes, looks, poses = (torch.tensor(x).float() for x in (found.boxes, found.features, found.poses))
    words = network.words[model.vocabulary.object_ids(found.labels)]
    is_person = torch.tensor(found.is_person)
    baseline = seconds(lambda: literal.vspgmn_logits(network.body, boxes, SIZE, is_person, looks, words, poses), 9)
    fast = for_inference(model, Placement.of("cpu"))
    ours = seconds(lambda: fast.forward(collate([fast.transform.nodes(found, np.array(SIZE))])), 30)
    yield Row(f"VSP-GMN at the paper's sizes, {len(found)} detections", 1000 * ours, 1000 * baseline, "ms")


def rows(folder):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    for people, things in [(10, 30), (1, 3)]:
        yield from _grouping(rng, people, things)
    for people, things in [(10, 30), (1, 3), (50, 100)]:
        yield from _graph(rng, people, things)
    yield Row("`--help`", seconds(lambda: run(*COMMAND, "--help")))
    yield Row("`import ipnet_hoi`", seconds(lambda: run(sys.executable, "-c", "import ipnet_hoi")))
