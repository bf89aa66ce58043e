"Choosing a device, and that every model keeps to what a GPU allows."

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import transformers as hf
from strict_device import DEVICE, DeviceError, StrictDevice
from toy_detectors import FAMILIES, PADS, save_grounding_dino, save_owl, save_toy

from ipnet_hoi import InputWarning, Predictor, load_model, train
from ipnet_hoi.core.files import InputError
from ipnet_hoi.data.scenes import SCENE_VOCABULARY, example_scene
from ipnet_hoi.examples import TINY_GRAPH, TINY_IPNET, imagined_examples
from ipnet_hoi.model import build_model, for_inference, probe_samples
from ipnet_hoi.model.batches import collate
from ipnet_hoi.model.registry import families
from ipnet_hoi.open.asking import ask
from ipnet_hoi.open.competition import VECTOR_WIDTH
from ipnet_hoi.open.patches import MIDDLE_LAYER
from ipnet_hoi.perception import devices
from ipnet_hoi.perception.detectors import load_detector
from ipnet_hoi.perception.devices import PLAIN_CPU, Placement, pick_device
from ipnet_hoi.perception.encoders import ImageEncoder, encoder_width, word_vectors
from ipnet_hoi.perception.image_text import image_tower
from ipnet_hoi.training.recipes import RECIPES
from ipnet_hoi.vspgmn.family import VSPGMNConfig

STRICT = Placement(DEVICE, bfloat16=False)
NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def machine(monkeypatch):
    "Pretends that PyTorch sees some GPUs, of which some fail when they compute."
    ones = torch.ones

    def pretend(cuda=False, mps=False, failing=(), complaint=None, cuda_build=True, driver=False):
        def has_cuda():
            if complaint:
                warnings.warn(complaint, stacklevel=1)
            return cuda

        def pretended_ones(*shape, device):
            if str(device) in failing:
                raise RuntimeError(f"{NO_KERNELS}\nand much advice")
            return ones(*shape)

        monkeypatch.setattr(torch, "ones", pretended_ones)
        monkeypatch.setattr(torch.cuda, "is_available", has_cuda)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: cuda_build)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(devices.shutil, "which", lambda name: name if driver else None)

    return pretend


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("facts", "expected"),
    [({}, "cpu"), ({"cuda_build": False}, "cpu"), ({"cuda": True}, "cuda"), ({"mps": True}, "mps")],
)
def test_the_best_device_is_chosen_without_a_word(machine, facts, expected):
    machine(**facts)
    assert pick_device() == torch.device(expected)
    assert pick_device("cpu") == torch.device("cpu")


def test_apples_gpu_computes_in_float32_and_is_not_shared_by_processes(machine, monkeypatch):
    machine(mps=True)
    assert str(Placement.of()) == "mps, float32"
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert pick_device() == torch.device("cpu")


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"cuda": True, "failing": ["cuda"]}, NO_KERNELS),
        ({"mps": True, "failing": ["mps"]}, NO_KERNELS),
        ({"complaint": "The NVIDIA driver on your system is too old"}, "too old"),
        ({"cuda_build": False, "driver": True}, "built without CUDA"),
    ],
)
def test_a_gpu_that_cannot_be_used_falls_back_with_one_message(machine, facts, cause):
    machine(**facts)
    with pytest.warns(InputWarning, match=rf"{cause}\), so the CPU is used") as messages:
        assert pick_device() == torch.device("cpu")
    assert len(messages) == 1


def test_a_gpu_that_was_asked_for_does_not_fall_back(machine):
    machine(cuda=True, failing=["cuda"])
    with pytest.raises(InputError, match="cannot use the device 'cuda': CUDA error"):
        pick_device("cuda")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.double(),
        lambda x: torch.tensor(np.ones(2), device=x.device),
        lambda x: torch.from_numpy(np.ones(2)).to(x.device).float(),
        lambda x: x + torch.ones(2),
        lambda x: torch.nn.Linear(2, 2)(x),
        lambda x: (x + 1).numpy(),
    ],
)
def test_the_pretended_device_notices(mistake):
    with StrictDevice():
        x = torch.ones(2).to(DEVICE)
        torch.nn.Linear(2, 2).to(DEVICE)(x).detach().cpu().double().numpy()
        with pytest.raises(DeviceError):
            mistake(x)


@pytest.fixture(scope="module")
def tower_folder(tmp_path_factory):
    "An image tower of the real width, but otherwise small."
    folder = tmp_path_factory.mktemp("tower")
    torch.manual_seed(0)
    shape = {"hidden_size": VECTOR_WIDTH, "intermediate_size": 8, "num_hidden_layers": 1}
    hf.SiglipVisionModel(hf.SiglipVisionConfig(**shape)).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def small_model(monkeypatch, tower_folder):
    "Builds a small model of a family, with a small frozen network if it needs one."

    def load_encoder(name, placement, side):
        torch.manual_seed(0)
        return ImageEncoder(name, placement, side=64, pretrained=False)

    def small_tower(placement, name):
        tower = image_tower(placement, tower_folder)
        layers = tower.network.encoder.layers
        layers.extend([Skip()] * (MIDDLE_LAYER - len(layers)))
        return tower

    for module in ["ipnet.cached", "vspgmn.transform"]:
        monkeypatch.setattr(f"ipnet_hoi.{module}.load_encoder", load_encoder)
    for module in ["features", "refining"]:
        monkeypatch.setattr(f"ipnet_hoi.open.{module}.image_tower", small_tower)
    monkeypatch.setattr(
        "ipnet_hoi.open.asking.text_tower", lambda *_: partial(word_vectors, width=VECTOR_WIDTH, encoder="")
    )
    width = encoder_width("resnet10t")
    narrow = {"word_width": 16, "width": width, "readout_width": 16, "pose_widths": (8, 8), "text_encoder": ""}
    hinted = replace(RECIPES["ipnet-vcoco"].model, backbone="resnet10t", encoder_width=width, neck=16, size=64)
    configs = {
        "ipnet": replace(TINY_IPNET, flip_test=True),
        "hinted-ipnet": hinted,
        "vspgmn": VSPGMNConfig(visual="resnet10t", visual_width=width, **narrow),
        "enriched-vspgmn": replace(TINY_GRAPH, visual="detector", visual_width=8),
    }

    def build(family):
        torch.manual_seed(0)
        if family == "open-vspgmn":
            return load_model("vspgmn-open")
        if family == "taught-vspgmn":
            start = load_model("vspgmn-open")
            examples = imagined_examples(start, {"1": "playing the guitar", "2": "riding a horse"}, count=2)
            model = train(examples, init=start, epochs=1, device="cpu", bfloat16=False, progress=False).model
            model.network.classifier.bias.data += 20  # so that it says something of noise
            return model
        model = build_model(configs[family], SCENE_VOCABULARY, pretrained=False)
        model.counts += 1
        return model

    return build


class Skip(torch.nn.Module):
    def forward(self, states, mask):
        return states


OWN_FAMILIES = [name for name, family in families().items() if family.config_type.__module__.startswith("ipnet_hoi")]


@pytest.mark.parametrize("family", OWN_FAMILIES)
def test_a_model_predicts_the_same_on_a_strict_device(small_model, family):
    model = small_model(family)
    sample = probe_samples(model.vocabulary)[0]
    expected = Predictor(model, placement=PLAIN_CPU)(sample.image, sample.given, threshold=0.001)
    with StrictDevice() as device:
        found = Predictor(model, placement=STRICT)(sample.image, sample.given, threshold=0.001)
    assert device.calls and len(found)
    assert found.scores == pytest.approx(expected.scores, abs=1e-4)


def test_named_objects_are_located_on_a_strict_device(small_model):
    with StrictDevice():
        model = ask(small_model("open-vspgmn").place(STRICT), {"guitar": "playing a guitar"})
        predictor = Predictor(model, placement=STRICT)
        looks = []
        predictor.model.network.box_head.register_forward_hook(lambda *_: looks.append(True))
        predictor(example_scene().image, example_scene().detections, threshold=0)
    assert looks


@pytest.mark.parametrize("family", OWN_FAMILIES)
def test_a_models_loss_is_computed_on_a_strict_device(small_model, family):
    model = small_model(family)
    sample = probe_samples(model.vocabulary)[0]
    action = next(number for number, action in enumerate(model.vocabulary.actions) if action.takes_object)
    sample = replace(sample, links=np.array([[0, action, 2]]))
    with StrictDevice():
        sample = model.place(STRICT).with_features(sample)
        variations = [None, model.family.variation_type and model.family.variation_type()]
        parts = zip(*(model.transform.example(sample, variation, 0) for variation in variations), strict=True)
        inputs, targets = ({name: x.to(DEVICE) for name, x in collate(part).items()} for part in parts)
        loss = model.loss(model.network.train()(inputs), targets)
        assert loss.device == DEVICE and loss.isfinite()


DETECTORS = {
    **{family: lambda folder, family=family: save_toy(family, folder) for family in FAMILIES},
    "padded": lambda folder: save_toy("detr", folder, PADS),
    "owl": save_owl,
    "grounding dino": save_grounding_dino,
}


@pytest.mark.parametrize("kind", DETECTORS)
def test_a_detector_runs_on_a_strict_device(tmp_path, kind):
    DETECTORS[kind](tmp_path)
    asks_for_mps = kind in ("rt-detr", "rt-detr-v2", "d-fine")  # and uses float64 on any other device
    with StrictDevice(has_float64=asks_for_mps) as device:
        detections = load_detector(tmp_path, STRICT, objects=["cat"])(example_scene().image)
    assert device.calls and len(detections)


@pytest.mark.parametrize("family", [name for name in OWN_FAMILIES if not families()[name].fixed_shapes])
def test_a_graph_model_predicts_in_float32_whatever_the_placement(small_model, family):
    "In bfloat16, each new number of boxes would leave its own kernels in memory."
    model = small_model(family)
    sample = model.with_features(probe_samples(model.vocabulary)[0])
    exact, asked = (for_inference(model, Placement.of("cpu", lower)).infer([sample]) for lower in (False, True))
    assert torch.equal(exact["logits"], asked["logits"])
