"Hourglass-104 at 512 pixels, against the same weights as the authors run them."

import copy

import torch

from bench import literal
from bench.timing import Row, seconds, with_peak_memory
from ipnet_hoi import load_vocabulary
from ipnet_hoi.data.scenes import make_scene
from ipnet_hoi.ipnet import center_pool
from ipnet_hoi.ipnet.family import IPNetConfig
from ipnet_hoi.ipnet.losses import vector_loss
from ipnet_hoi.model import build_model, for_inference
from ipnet_hoi.model.batches import collate
from ipnet_hoi.perception.devices import Placement
from ipnet_hoi.perception.runtime import OnnxNetwork
from ipnet_hoi.predictor.export import export_network


def full_model():
    torch.manual_seed(0)
    return build_model(IPNetConfig(hidden_heads=True), load_vocabulary("vcoco"))


def _scans(columns, rows):
    "Center-pool as two scans in each direction."
    return sum(x.cummax(axis).values.flip(axis).cummax(axis).values.flip(axis) for x, axis in [(columns, 2), (rows, 3)])


def _as_published(network, pixels):
    "Eager float32, channels first, and all heads of both stacks."
    images = (pixels.permute(0, 3, 1, 2) / 255 - network.mean) / network.std
    plain = center_pool.cross_maxima
    center_pool.cross_maxima = _scans
    try:
        return network.ipnet(images.contiguous(), every_stack=True)
    finally:
        center_pool.cross_maxima = plain


def training_step(published, batch_size=2):
    "Prints the time of one step. Each kind runs in a process of its own, so that its memory can be told."
    model = full_model()
    samples = [make_scene(seed) for seed in range(5, 5 + batch_size)]
    network = model.network.to(memory_format=torch.contiguous_format) if published else model.network
    optimiser = torch.optim.Adam(network.parameters(), 2.5e-4, fused=not published)

    def step():
        inputs, targets = map(
            collate, zip(*(model.transform.example(sample, None, 0) for sample in samples), strict=True)
        )
        if published:
            rows = targets["points"]
            heat = torch.stack([torch.tensor(literal.heatmaps(own[own[:, 0] >= 0].numpy(), 29, 128)) for own in rows])
            stacks = zip(*(maps.unbind(1) for maps in _as_published(network, inputs["pixels"])), strict=True)
            loss = sum(literal.dense_focal_loss(p, heat) + 0.1 * vector_loss(v, rows).mean() for p, v in stacks) / 2
        else:
            with Placement.of("cpu").autocast():
                outputs = network(inputs)
            loss = model.loss(outputs, targets)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    print(seconds(step, repeat=1))


def rows(folder):
    model = full_model()
    scene = make_scene(5)
    batch = model.inputs([scene])
    with torch.no_grad():
        published = copy.deepcopy(model.network).eval().to(memory_format=torch.contiguous_format)
        baseline = seconds(lambda: _as_published(published, batch["pixels"]))
        for bfloat16 in {False, Placement.of("cpu").bfloat16}:
            ours = for_inference(model, Placement.of("cpu", bfloat16))
            yield Row(
                f"Hourglass-104, {'bfloat16' if bfloat16 else 'float32'}",
                seconds(lambda m=ours: m.forward(batch)),
                baseline,
            )
    export_network(model, folder / "int8.onnx", [scene.image])
    network = OnnxNetwork(folder / "int8.onnx")
    yield Row("Hourglass-104, exported in int8", seconds(lambda: network(batch)), baseline)

    steps = (f"from bench.hourglass import training_step; training_step({published})" for published in (False, True))
    ([ours], our_peak), ([theirs], their_peak) = map(with_peak_memory, steps)
    yield Row("its training step, batch 2", float(ours), float(theirs))
    yield Row("the same, peak memory", our_peak, their_peak, "GB")
