"The smallest detectors of each family that transformers will build, with random weights and their real processors."

import string

import numpy as np
import torch
import transformers as hf
from PIL import Image

CLASSES = {0: "person", 1: "motorbike", 2: "cat"}
KEEPS_SHAPE = {"size": {"shortest_edge": 100, "longest_edge": 160}}
STRETCHES = {"size": {"height": 128, "width": 160}}
PADS = {"size": {"max_height": 160, "max_width": 160}, "do_pad": True, "pad_size": {"height": 160, "width": 160}}
ALL_ANCHORS = 20**2 + 10**2 + 5**2  # on that canvas; with as many queries, ties on the padding decide nothing
STRETCHED_ANCHORS = 16 * 20 + 8 * 10 + 4 * 5  # likewise for `STRETCHES`

_LAYERS = {"d_model": 32, "decoder_layers": 2, "decoder_ffn_dim": 32, "num_queries": 6}
_DETR = {"encoder_layers": 1, "encoder_ffn_dim": 32, **_LAYERS}
_REAL_TIME = {"encoder_in_channels": [8, 16, 16], "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3, **_DETR}
_TRANSFORMER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_LAST_STAGES = ["stage2", "stage3", "stage4"]


def _resnet(kind=hf.ResNetConfig, stages=_LAST_STAGES):
    return kind(embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1] * 4, out_features=stages)


def _hgnet():
    return hf.HGNetV2Config(
        stem_channels=[3, 8, 8],
        stage_in_channels=[8, 8, 8, 16],
        stage_mid_channels=[8] * 4,
        stage_out_channels=[8, 8, 16, 16],
        hidden_sizes=[8, 8, 16, 16],
        stage_num_blocks=[1] * 4,
        stage_numb_of_layers=[1] * 4,
        out_features=_LAST_STAGES,
    )


def _rf_detr(**settings):
    backbone = hf.RfDetrDinov2Config(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        patch_size=14,
        num_windows=2,
        image_size=112,
        out_features=["stage2"],
    )
    return hf.RfDetrConfig(backbone_config=backbone, group_detr=2, **_LAYERS, **settings)


FAMILIES = {
    "detr": (
        lambda **more: hf.DetrConfig(backbone_config=_resnet(stages=["stage4"]), **_DETR, **more),
        hf.DetrImageProcessor,
        KEEPS_SHAPE,
    ),
    "conditional-detr": (
        lambda **more: hf.ConditionalDetrConfig(backbone_config=_resnet(stages=["stage4"]), **_DETR, **more),
        hf.ConditionalDetrImageProcessor,
        KEEPS_SHAPE,
    ),
    "deformable-detr": (
        lambda **more: hf.DeformableDetrConfig(backbone_config=_resnet(), **_DETR, **more),
        hf.DeformableDetrImageProcessor,
        KEEPS_SHAPE,
    ),
    "rt-detr": (
        lambda **more: hf.RTDetrConfig(backbone_config=_resnet(hf.RTDetrResNetConfig), **_REAL_TIME, **more),
        hf.RTDetrImageProcessor,
        STRETCHES,
    ),
    "rt-detr-v2": (
        lambda **more: hf.RTDetrV2Config(backbone_config=_resnet(hf.RTDetrResNetConfig), **_REAL_TIME, **more),
        hf.RTDetrImageProcessor,
        STRETCHES,
    ),
    "d-fine": (
        lambda **more: hf.DFineConfig(backbone_config=_hgnet(), **_REAL_TIME, **more),
        hf.RTDetrImageProcessor,
        STRETCHES,
    ),
    "rf-detr": (_rf_detr, hf.RfDetrImageProcessor, {"size": {"height": 112, "width": 112}}),
    "yolos": (
        lambda **more: hf.YolosConfig(num_detection_tokens=6, image_size=[96, 128], **_TRANSFORMER, **more),
        hf.YolosImageProcessor,
        KEEPS_SHAPE,
    ),
}


def blotches(size):
    "An image of `size` with detail everywhere, so that a wrong scaling shows."
    noise = np.random.default_rng(size).integers(256, size=(40, 40, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.NEAREST)


@torch.no_grad()
def _saved(model, processor, folder):
    "Fresh networks have heads of zeros and barely see their input. These weights make every output depend on it."
    for weights in model.parameters():
        if weights.ndim > 1 and weights.numel():
            weights.normal_(std=weights[0].numel() ** -0.5)
        else:
            weights += 0.1 * torch.randn_like(weights)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval(), processor


def save_toy(family, folder, sizing=None, seed=0, id2label=CLASSES, **settings):
    "Save a detector of `family` in `folder`, and return it and its processor."
    make_config, processor_type, usual_sizing = FAMILIES[family]
    torch.manual_seed(seed)
    config = make_config(id2label=id2label)
    config.update(settings)
    model = hf.AutoModelForObjectDetection.from_config(config)
    return _saved(model, processor_type(**(sizing or usual_sizing)), folder)


def save_owl(folder, version=2):
    "Its tokenizer spells each word letter by letter."
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    tokens = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = hf.CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="!", model_max_length=16)
    name = "Owlv2" if version == 2 else "OwlViT"
    config = getattr(hf, f"{name}Config")(
        text_config={"vocab_size": len(tokens), "bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
        | _TRANSFORMER,
        vision_config={"image_size": 96, "patch_size": 16, **_TRANSFORMER},
        projection_dim=32,
    )
    images = getattr(hf, f"{name}ImageProcessor")(size={"height": 96, "width": 96})
    torch.manual_seed(0)
    model = hf.AutoModelForZeroShotObjectDetection.from_config(config)
    return _saved(model, getattr(hf, f"{name}Processor")(images, tokenizer), folder)


def save_grounding_dino(folder, max_text_len=32):
    "Its tokenizer also spells. The network knows BERT's separators by their numbers, so those are kept."
    tokens = [f"[unused{number}]" for number in range(1030)]
    tokens[1:53] = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    fixed = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
    tokenizer = hf.BertTokenizer(vocab={fixed.get(number, token): number for number, token in enumerate(tokens)})
    config = hf.GroundingDinoConfig(
        backbone_config=hf.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_features=_LAST_STAGES),
        text_config={"model_type": "bert", "vocab_size": len(tokens), **_TRANSFORMER},
        max_text_len=max_text_len,
        **_DETR,
    )
    torch.manual_seed(0)
    model = hf.AutoModelForZeroShotObjectDetection.from_config(config)
    return _saved(model, hf.GroundingDinoProcessor(hf.GroundingDinoImageProcessor(**KEEPS_SHAPE), tokenizer), folder)
