"The GPU path. Without a GPU, only the benchmark's steps run, in small and on the CPU."

from dataclasses import replace

import pytest
import torch

from bench import gpu
from ipnet_hoi import load_model, train
from ipnet_hoi.data.scenes import SCENE_VOCABULARY, make_scenes
from ipnet_hoi.ipnet.model import IPNet
from ipnet_hoi.model import collate
from ipnet_hoi.perception.devices import Placement
from ipnet_hoi.training.recipes import RECIPES

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
TINY = RECIPES["tiny"]


def test_the_gpu_benchmarks_steps(tmp_path):
    rows = list(gpu.rows(tmp_path, "cpu", TINY, images=16, batch=2, compile=False))
    assert len(rows) == 3 and all(row.ours > 0 for row in rows)


def test_the_network_and_its_loss_trace_as_one_graph():
    "A break in the graph is where a step would wait for the GPU."
    model, samples = IPNet(SCENE_VOCABULARY, TINY.model), make_scenes(2).samples
    inputs, targets = map(collate, zip(*(model.example(sample, None, 0) for sample in samples), strict=True))
    traced = torch.compile(lambda: model.loss(model.compute(inputs), targets), backend="eager", fullgraph=True)
    assert traced().item() == pytest.approx(model.loss(model(inputs), targets).item())


@needs_gpu
def test_a_step_never_waits_for_the_gpu():
    model, samples = IPNet(SCENE_VOCABULARY, TINY.model).place(Placement.of("cuda")), make_scenes(2).samples
    parts = map(collate, zip(*(model.example(sample, None, 0) for sample in samples), strict=True))
    inputs, targets = ({key: value.cuda() for key, value in part.items()} for part in parts)
    torch.cuda.set_sync_debug_mode("error")
    try:
        (loss := model.loss(model(inputs), targets)).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@needs_gpu
def test_ipnet_learns_on_the_gpu_and_predicts_alike_when_compiled(tmp_path):
    unseen = make_scenes(100, first_seed=10_000)
    assert train(make_scenes(480), tmp_path, "tiny", validation=unseen, device="cuda").report.mean_ap >= 0.8
    on_cpu, compiled = load_model(tmp_path), load_model(tmp_path).frozen(Placement.of("cuda"))
    compiled.speed_up(training=False)
    for sample in unseen.samples[:4]:
        heat = [model.infer([sample])["logits"].sigmoid().cpu() for model in (compiled, on_cpu)]
        torch.testing.assert_close(*heat, atol=0.1, rtol=0)


@needs_gpu
def test_the_graph_model_learns_on_the_gpu():
    recipe = RECIPES["vspgmn-labels"]
    recipe = replace(recipe, model=replace(recipe.model, text_encoder=""))
    history = train(make_scenes(128), None, recipe, device="cuda", epochs=4).history
    assert history[-1].train_loss < history[0].train_loss
