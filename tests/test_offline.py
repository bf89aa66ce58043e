"What is downloaded, and that nothing is asked for twice. The hub is a mock, and its models are tiny."

import json
import shutil
import string
import threading
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import pytest
import timm
import torch
import transformers as hf
from huggingface_hub import constants
from mock_hub import Hub
from safetensors.torch import load_file, save_file
from toy_detectors import save_grounding_dino, save_owl, save_toy

from ipnet_hoi import Predictor, load_model
from ipnet_hoi.core.files import InputError
from ipnet_hoi.data.scenes import SCENE_VOCABULARY, example_scene
from ipnet_hoi.examples import TINY_GRAPH
from ipnet_hoi.model import build_model
from ipnet_hoi.model.saved import SHIPPED, model_folder, save_model
from ipnet_hoi.perception import encoders
from ipnet_hoi.perception.detectors import DetectorChoice, load_detector
from ipnet_hoi.perception.devices import PLAIN_CPU
from ipnet_hoi.perception.hub import REVISIONS
from ipnet_hoi.perception.image_text import IMAGE_TEXT_MODEL, ImageTower, TextTower, fetch_image_tower
from ipnet_hoi.perception.queries import DEFAULT_DETECTOR
from ipnet_hoi.predictor.fetching import copy_fetched, fetch

IMAGE = example_scene().image
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BACKBONE = "test_vit.r160_in1k"


@pytest.fixture
def use_cache(monkeypatch):
    "Makes a folder stand for ~/.cache."

    def use(folder):
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "huggingface/hub"))
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(folder / "huggingface/assets"))
        monkeypatch.setenv("TORCH_HOME", str(folder / "torch"))
        encoders._sentence_encoder.cache_clear()
        encoders.load_encoder.cache_clear()

    return use


@pytest.fixture
def hub(monkeypatch, tmp_path, use_cache):
    "The mock hub, with an empty cache. Every request of the hub's client goes to it."
    server = Hub()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.chdir(tmp_path)
    use_cache(tmp_path / "cache")
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.address)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.address)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    huggingface_hub.HfFileSystem.clear_instance_cache()
    yield server
    server.shutdown()
    server.server_close()
    huggingface_hub.HfFileSystem.clear_instance_cache()


def save_tokenizer(folder):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    hf.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(folder)


def save_siglip(folder):
    text = {"vocab_size": 40, "bos_token_id": 2, "eos_token_id": 3, **SMALL}
    hf.SiglipModel(hf.SiglipConfig(text_config=text, vision_config={"image_size": 32, **SMALL})).save_pretrained(folder)
    save_tokenizer(folder)


def save_bert(folder):
    hf.BertModel(hf.BertConfig(vocab_size=40, **SMALL)).save_pretrained(folder)
    save_tokenizer(folder)


def save_backbone(folder):
    folder.mkdir()
    save_file(timm.create_model(BACKBONE).state_dict(), folder / "model.safetensors")


def save_detr(folder, seed=0):
    return save_toy("detr", folder, seed=seed)


def save_sharded(folder):
    model, _ = save_detr(folder)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="50KB")


def save_pickled(folder):
    save_detr(folder)
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def save_with_named_backbone(folder):
    "As transformers 4 wrote a fine-tuned DETR. To read that, transformers 5 asks the hub about the backbone's name."
    options = {"in_chans": 3, "out_indices": [4]}
    save_toy("detr", folder, backbone_config=hf.TimmBackboneConfig(backbone="test_resnet", out_indices=[4]))
    config = json.loads((folder / "config.json").read_text())
    config |= {"backbone_config": None, "backbone": "test_resnet", "backbone_kwargs": options}
    (folder / "config.json").write_text(json.dumps(config | {"use_timm_backbone": True}))


def publish(hub, name, save, commit=None):
    folder = Path(f"published-{len(hub.revisions)}").absolute()
    save(folder)
    hub.publish(name, folder, commit)
    return folder


def detect(name):
    return load_detector(name, PLAIN_CPU, objects=["cat"])(IMAGE).scores.tolist()


def read(name):
    return TextTower(PLAIN_CPU, name)(["a", "b"]).tolist()


def look(name):
    return ImageTower(PLAIN_CPU, name).tokens(IMAGE, [(0, 0, 50, 50)])[1].tolist()


def word_vectors(name):
    encoders._sentence_encoder.cache_clear()
    return encoders.word_vectors(["a", "b"], 8, name).tolist()


KINDS = {
    "detector": (save_detr, detect),
    "shards": (save_sharded, detect),
    "pickle": (save_pickled, detect),
    "named backbone": (save_with_named_backbone, detect),
    "owl": (save_owl, detect),
    "grounding dino": (save_grounding_dino, detect),
    "text tower": (save_siglip, read),
    "image tower": (save_siglip, look),
    "word vectors": (save_bert, word_vectors),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_cached_network_loads_without_a_request(hub, monkeypatch, kind):
    save, use = KINDS[kind]
    expected = use(str(publish(hub, "someone/theirs", save)))
    assert not hub.requests
    assert use("someone/theirs") == expected
    assert hub.downloads()
    hub.requests.clear()
    assert use("someone/theirs") == expected
    assert not hub.requests
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert use("someone/theirs") == expected


def test_a_cached_backbone_loads_without_a_request(hub):
    weights = load_file(publish(hub, f"timm/{BACKBONE}", save_backbone) / "model.safetensors")
    for _ in range(2):
        hub.requests.clear()
        network = encoders.timm_features(BACKBONE, pretrained=True)
        assert torch.equal(network.model.patch_embed.proj.weight, weights["patch_embed.proj.weight"])
    assert not hub.requests


def test_what_transformers_has_cached_is_not_downloaded_again(hub):
    expected = detect(str(publish(hub, "someone/theirs", save_detr)))
    for file in ["config.json", "preprocessor_config.json", "model.safetensors"]:
        huggingface_hub.hf_hub_download("someone/theirs", file)
    hub.requests.clear()
    assert detect("someone/theirs") == expected
    assert not hub.requests


def test_no_more_is_downloaded_than_is_read(hub):
    def save(folder):
        save_detr(folder)
        for name in ["pytorch_model.bin", "optimizer.pt", "modeling.py"]:
            (folder / name).write_text("unwanted")

    publish(hub, "someone/theirs", save)
    detect("someone/theirs")
    assert hub.downloads() == {"config.json", "preprocessor_config.json", "model.safetensors"}


def test_only_the_image_tower_is_fetched_and_the_text_tower_later(hub, capsys):
    folder = publish(hub, "someone/theirs", save_siglip)
    fetched = load_file(fetch_image_tower("someone/theirs") / "model.safetensors")
    assert fetched.keys() == {name for name in load_file(folder / "model.safetensors") if name.startswith("vision")}
    assert capsys.readouterr().err.count("Downloading the image tower") == 1
    assert read("someone/theirs") == read(str(folder))


@pytest.mark.parametrize("kind", ["shards", "owl", "text tower"])
def test_a_download_that_broke_off_at_any_file_is_finished(hub, use_cache, tmp_path, kind):
    save, use = KINDS[kind]
    folder = publish(hub, "someone/theirs", save)
    expected = use(str(folder))
    for file in sorted(folder.iterdir())[-4:]:
        use_cache(tmp_path / f"without-{file.name}")
        hub.refused = {file.name}
        with pytest.raises(InputError, match="cannot load the pretrained model someone/theirs"):
            use("someone/theirs")
        hub.refused = set()
        assert use("someone/theirs") == expected


def test_a_pinned_revision_is_loaded_after_the_branch_has_moved(hub):
    pinned = publish(hub, DEFAULT_DETECTOR, save_detr, REVISIONS[DEFAULT_DETECTOR])
    newer = publish(hub, DEFAULT_DETECTOR, lambda folder: save_detr(folder, seed=1))
    huggingface_hub.snapshot_download(DEFAULT_DETECTOR)
    fetch("vspgmn-hico", text=False, update=True)
    assert detect(DEFAULT_DETECTOR) == detect(str(pinned)) != detect(str(newer))


@pytest.mark.parametrize("name", SHIPPED)
def test_all_that_a_shipped_model_downloads_is_pinned(hub, name):
    def save(folder):
        save_detr(folder)
        save_tokenizer(folder)

    for repository, commit in REVISIONS.items():
        publish(hub, repository, save, commit)
    _, *downloaded = fetch(name, eyes=True)
    assert len(downloaded) >= 2
    assert all(set(place.parts) & set(REVISIONS.values()) for place in downloaded)


def test_errors_say_what_to_do(hub, monkeypatch):
    with pytest.raises(InputError, match="someone/typo.*404.*Check its name"):
        detect("someone/typo")
    publish(hub, "someone/words", save_bert)
    with pytest.raises(InputError, match="it has no preprocessor_config.json"):
        detect("someone/words")
    with pytest.raises(InputError, match="there is no folder someone/words.*has no model.json"):
        load_model("someone/words")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for use in [detect, look, read]:
        with pytest.raises(InputError, match="someone/theirs: it is not on this machine.*ipnet-hoi fetch"):
            use("someone/theirs")


def test_a_mistyped_folder_is_not_asked_of_the_hub(hub, tmp_path):
    (tmp_path / "runs").mkdir()
    with pytest.raises(InputError, match="not a folder with a model.json"):
        load_model("runs/typo")
    assert not hub.requests


def save_graph(folder, detector, **changes):
    torch.manual_seed(0)
    model = build_model(replace(TINY_GRAPH, **changes), SCENE_VOCABULARY, pretrained=False)
    model.counts += 1
    model.detector = DetectorChoice(str(detector))
    save_model(model, folder)


def predict(name):
    found = Predictor.load(name, device="cpu", bfloat16=False)(IMAGE, threshold=0)
    assert len(found.detections)
    return found.detections.boxes.tolist(), found.scores.tolist()


@pytest.mark.parametrize("exported", [False, True])
def test_a_model_on_the_hub_brings_its_detector(hub, cli, tmp_path, exported):
    save_detr(tmp_path / "toy")
    save_graph(tmp_path / "mine", tmp_path / "toy")
    if exported:
        cli("export", "mine", "--out", "onnx")
    folder = tmp_path / ("onnx" if exported else "mine")
    expected = predict(folder)
    hub.publish("someone/theirs", folder)
    huggingface_hub.snapshot_download("someone/theirs", allow_patterns="model.*")

    assert predict("someone/theirs") == expected
    hub.requests.clear()
    assert predict("someone/theirs") == expected
    assert not hub.requests


def test_a_model_on_the_hub_changes_only_when_asked(hub, cli):
    publish(hub, "someone/detector", save_detr)
    publish(hub, "someone/theirs", lambda folder: save_graph(folder, "someone/detector", threshold=0.1))
    cli("fetch", "someone/theirs")
    publish(hub, "someone/theirs", lambda folder: save_graph(folder, "someone/detector", threshold=0.2))
    cli("fetch", "someone/theirs")
    assert load_model("someone/theirs").config.threshold == 0.1
    cli("fetch", "someone/theirs", "--update")
    assert load_model("someone/theirs").config.threshold == 0.2


def test_a_fetched_folder_is_all_that_another_machine_needs(hub, cli, tmp_path, use_cache):
    publish(hub, "someone/detector", save_detr)
    publish(hub, "someone/words", save_bert)
    publish(hub, f"timm/{BACKBONE}", save_backbone)
    frozen = {"visual": BACKBONE, "visual_width": encoders.encoder_width(BACKBONE), "text_encoder": "someone/words"}
    folder = publish(hub, "someone/theirs", lambda folder: save_graph(folder, "someone/detector", **frozen))
    (tmp_path / "cache/huggingface").mkdir(parents=True)
    (tmp_path / "cache/huggingface/token").write_text("private")

    assert "copy its content into ~/.cache" in cli("fetch", "someone/theirs", "--out", "carried").out
    expected = predict(folder), word_vectors("someone/words")
    carried = list((tmp_path / "carried").rglob("*"))
    assert not any(file.is_symlink() or file.name == "token" for file in carried)

    shutil.rmtree(tmp_path / "cache")
    use_cache((tmp_path / "carried").rename(tmp_path / "elsewhere"))
    hub.requests.clear()
    assert (predict("someone/theirs"), word_vectors("someone/words")) == expected
    assert not hub.requests


def test_without_text_the_default_model_fetches_only_its_image_tower(hub, tmp_path, use_cache):
    publish(hub, DEFAULT_DETECTOR, save_detr, REVISIONS[DEFAULT_DETECTOR])
    folder = publish(hub, IMAGE_TEXT_MODEL, save_siglip, REVISIONS[IMAGE_TEXT_MODEL])
    places = fetch(text=False)
    assert places[0] == model_folder("vspgmn-open") and "tokenizer.json" not in hub.downloads()
    copy_fetched(places, "carried")
    use_cache(tmp_path / "carried")
    hub.requests.clear()
    assert look(IMAGE_TEXT_MODEL) == look(str(folder))
    assert not hub.requests


def test_torchvisions_weights_are_fetched_once_to_where_it_looks(hub, cli, monkeypatch, tmp_path, use_cache):
    from torchvision.models import detection

    asked = []

    def download(url, path, *_, **__):
        asked.append(url)
        torch.save({"url": url}, path)

    monkeypatch.setattr("torch.hub.download_url_to_file", download)
    for _ in range(2):
        cli("fetch", "vspgmn-hico", "--no-text", "--poses", "--detector", "fasterrcnn_resnet50_fpn", "--out", "carried")
    use_cache(tmp_path / "carried")
    for weights in [detection.FasterRCNN_ResNet50_FPN_Weights, detection.KeypointRCNN_ResNet50_FPN_Weights]:
        assert weights.COCO_V1.get_state_dict() == {"url": weights.COCO_V1.url}
    assert len(asked) == 2
