"The GPU path. Without a GPU, only the benchmark's steps run, in small and on the CPU."

from dataclasses import replace

import pytest
import torch

from bench import gpu
from ipnet_hoi import load_model, train
from ipnet_hoi.data.scenes import SCENE_VOCABULARY, make_scenes
from ipnet_hoi.model import build_model, for_inference
from ipnet_hoi.model.batches import collate
from ipnet_hoi.perception.devices import Placement
from ipnet_hoi.training.recipes import RECIPES

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
TINY = RECIPES["tiny"]


def test_the_gpu_benchmarks_steps(tmp_path):
    rows = list(gpu.rows(tmp_path, "cpu", TINY, images=16, batch=2, compile=False))
    assert len(rows) == 3 and all(row.ours > 0 for row in rows)


def test_the_network_and_its_loss_trace_as_one_graph():
    "A break in the graph is where a step would wait for the GPU."
    model = build_model(TINY.model, SCENE_VOCABULARY)
    samples = make_scenes(2).samples
    inputs, targets = map(collate, zip(*(model.transform.example(sample, None, 0) for sample in samples), strict=True))
    network = model.network
    loss = model.loss
    traced = torch.compile(lambda: loss(network(inputs), targets), backend="eager", fullgraph=True)
    assert traced().item() == pytest.approx(loss(network(inputs), targets).item())


@needs_gpu
def test_a_step_never_waits_for_the_gpu():
    model = build_model(TINY.model, SCENE_VOCABULARY).place(Placement.of("cuda"))
    samples = make_scenes(2).samples
    parts = map(collate, zip(*(model.transform.example(sample, None, 0) for sample in samples), strict=True))
    inputs, targets = ({key: value.cuda() for key, value in part.items()} for part in parts)
    torch.cuda.set_sync_debug_mode("error")
    try:
        (loss := model.loss(model.network(inputs), targets)).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@needs_gpu
def test_ipnet_learns_on_the_gpu_and_predicts_alike_when_compiled(tmp_path):
    unseen = make_scenes(100, first_seed=10_000)
    assert train(make_scenes(480), tmp_path, "tiny", validation=unseen, device="cuda").report.mean_ap >= 0.8
    on_cpu = load_model(tmp_path)
    compiled = for_inference(on_cpu, Placement.of("cuda"), compile=True)
    for sample in unseen.samples[:4]:
        heat = [model.infer([sample])["logits"].sigmoid().cpu() for model in (compiled, on_cpu)]
        torch.testing.assert_close(*heat, atol=0.1, rtol=0)


@needs_gpu
def test_the_graph_model_learns_on_the_gpu():
    recipe = RECIPES["vspgmn-labels"]
    recipe = replace(recipe, model=replace(recipe.model, text_encoder=""))
    history = train(make_scenes(128), None, recipe, device="cuda", epochs=4).history
    assert history[-1].train_loss < history[0].train_loss
