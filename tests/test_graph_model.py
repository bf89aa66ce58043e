import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import seeds

from bench import literal
from bench.inputs import crowd
from ipnet_hoi import Detections, InputError, load_vocabulary
from ipnet_hoi.core.records import Sample
from ipnet_hoi.examples import TINY_GRAPH
from ipnet_hoi.model import build_model
from ipnet_hoi.model.batches import collate
from ipnet_hoi.model.perturbation import BoxNoise
from ipnet_hoi.vspgmn.family import VSPGMNConfig

VCOCO = load_vocabulary("vcoco")
SIZE = (640, 480)
PAPER = VSPGMNConfig("", 12, "", word_width=6, width=12, readout_width=10, pose_widths=(8, 10))
RICH = replace(TINY_GRAPH, visual="detector", visual_width=12, rounds=2)


def sample_of(found, links=()):
    return Sample("a.jpg", SIZE, found, np.array(links, dtype=np.int64).reshape(-1, 3))


def model_of(config, seed=0):
    torch.manual_seed(seed)
    model = build_model(config, VCOCO)
    model.network(model.inputs([sample_of(crowd(np.random.default_rng(0), 3, 3, 12))]))  # statistics for the norms
    model.network.eval()
    return model


def by_row(outputs, image=0, order=None):
    own = outputs["rows"][:, 0] == image
    names = np.append(order if order is not None else np.arange(99), -1)
    keys = map(tuple, names[outputs["rows"][own, 1:].numpy()].tolist())
    return {
        (*key, n): x for key, row in zip(keys, outputs["logits"][own].tolist(), strict=True) for n, x in enumerate(row)
    }


@given(seeds, st.integers(1, 3), st.integers(1, 4))
def test_the_batched_model_equals_a_loop_over_edges(seed, people, things):
    model = model_of(PAPER, seed)
    found = crowd(np.random.default_rng(seed), people, things, 12)
    boxes, looks, poses = (torch.tensor(x).float() for x in (found.boxes, found.features, found.poses))
    words = 3 * model.network.words[VCOCO.object_ids(found.labels)]
    is_person = torch.tensor(found.is_person)
    pairs, wanted = literal.vspgmn_logits(model.network.body, boxes, SIZE, is_person, looks, words, poses, each=True)
    outputs = model.infer([sample_of(found)])
    assert outputs["rows"][: len(pairs), 1:].tolist() == pairs.tolist()
    torch.testing.assert_close(outputs["logits"][: len(pairs)], wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("config", [PAPER, RICH], ids=["paper", "enriched"])
@given(seeds, st.integers(0, 3), st.integers(0, 4))
@settings(max_examples=20)
def test_node_order_and_padding_do_not_matter(config, seed, people, things):
    rng = np.random.default_rng(seed)
    model = model_of(config)
    found = crowd(rng, people, things, 12)
    found.poses[rng.random(len(found)) < 0.3] = 0
    found.features[rng.random(len(found)) < 0.3] = np.nan
    order = rng.permutation(len(found))
    neighbours = [sample_of(crowd(rng, 4, 6, 12)), sample_of(crowd(rng, 0, 0))]
    padded = model.infer([*neighbours, sample_of(found[order])])
    assert by_row(padded, 2, order) == pytest.approx(by_row(model.infer([sample_of(found)])), abs=1e-4)


@pytest.mark.parametrize("config", [PAPER, RICH], ids=["paper", "enriched"])
@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize(("people", "things"), [(0, 0), (0, 2), (1, 0), (1, 1), (2, 2)])
def test_odd_batches_have_finite_gradients(config, bfloat16, people, things):
    model = model_of(config)
    network = model.network.train()
    found = crowd(np.random.default_rng(1), people, things, 12)
    found.boxes[-1:, 2:] = found.boxes[-1:, :2]  # a box without area
    for seed, variation in enumerate([None, *[BoxNoise()] * 5]):
        inputs, targets = (collate([part]) for part in model.transform.example(sample_of(found), variation, seed))
        with torch.autocast("cpu", enabled=bfloat16):
            outputs = network(inputs)
        loss = model.loss(outputs, targets)
        loss.backward()
        assert loss.isfinite() and all(p.grad.isfinite().all() for p in network.parameters() if p.grad is not None)


@pytest.mark.parametrize(
    ("progress", "learning", "resting"), [(0.2, "vsgats.readout", "pmn"), (0.7, "pmn", "vsgats.readout")]
)
def test_the_papers_two_stages(progress, learning, resting):
    model = model_of(replace(PAPER, staged=True))
    model.network.train()
    model.family.set_stage(model, progress)
    assert model.network.body.vsgats.training == (progress < 0.5)
    example = model.transform.example(sample_of(crowd(np.random.default_rng(0), 2, 2, 12), [[0, 0, 2]]), None, 0)
    inputs, targets = (collate([part]) for part in example)
    model.loss(model.network(inputs), targets).backward()
    assert model.network.get_parameter(f"body.{learning}.paired.weight").grad.any()
    assert model.network.get_parameter(f"body.{resting}.paired.weight").grad is None


def test_too_many_boxes_are_refused():
    with pytest.raises(InputError, match="past the limit"):
        model_of(RICH).interact([sample_of(Detections.of([[0, 0, 5, 5]] * 5000, ["person"] * 5000))])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_crowd_at_the_papers_sizes_needs_under_a_gigabyte():
    program = """
import re, numpy as np
from bench.inputs import crowd
from ipnet_hoi import load_vocabulary
from ipnet_hoi.model import build_model, unlabelled
from ipnet_hoi.vspgmn.family import VSPGMNConfig
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
model, before = build_model(VSPGMNConfig(text_encoder=""), load_vocabulary("hico")), peak()
model.interact([unlabelled(np.zeros((480, 640, 3), np.uint8), crowd(np.random.default_rng(0), 50, 100, 1024))])
print(peak() - before)
"""
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[1], check=True, capture_output=True
    )
    print(result.stdout)
    assert float(result.stdout) < 600  # megabytes, on top of what PyTorch itself takes
