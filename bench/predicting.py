"""File to triplets, against stock DETR-R50 alone, which the common two-stage and transformer models all contain.

The photographs are those in the folder IPNET_HOI_PHOTOS, or else generated scenes of mixed sizes.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import torch

from bench.timing import COMMAND, Row, run, seconds
from ipnet_hoi import Predictor
from ipnet_hoi.core.images import list_images, open_image
from ipnet_hoi.data.scenes import make_scene
from ipnet_hoi.perception.queries import DEFAULT_DETECTOR, load_transformers_detector

COUNT = 72


def _photographs(folder):
    folder.mkdir()
    if given := os.environ.get("IPNET_HOI_PHOTOS"):
        for path in list(list_images(Path(given)).values())[-COUNT:]:
            shutil.copy(path, folder)
    else:
        for number, size in enumerate(np.random.default_rng(0).integers(400, 1300, (COUNT, 2)).tolist()):
            make_scene(number).image.resize(size).save(folder / f"{number}.jpg")
    return list(list_images(folder).values())


def stock(paths):
    "A function that runs the detector on `paths` as its model card shows."
    model, processor = load_transformers_detector(DEFAULT_DETECTOR)

    @torch.no_grad()
    def detect(paths=paths):
        for image in map(open_image, paths):
            outputs = model(**processor(images=image, return_tensors="pt"))
            processor.post_process_object_detection(outputs, target_sizes=[image.size[::-1]])

    return detect


def rows(folder):
    paths = _photographs(photos := folder / "photos")
    once = {"repeat": 1, "warm": 0}
    (detect := stock(paths))(paths[:1])
    baseline = seconds(detect, **once) / len(paths)
    run(*COMMAND, "export", "vspgmn-vcoco", "--out", folder / "int8", "--int8", *paths[:4])
    settings = {"`vspgmn-open`": {"model": "vspgmn-open"}, "`vspgmn-vcoco`": {}, "`--fast`": {"fast": True}}
    settings |= {"exported in int8": {"model": folder / "int8"}}
    settings |= {"exported in int8, `--side 576`": {"model": folder / "int8", "side": 576}}
    settings |= {"exported in int8, `--fast`": {"model": folder / "int8", "fast": True}}
    settings |= {"`--no-bfloat16`": {"bfloat16": False}, "`ipnet-vcoco`": {"model": "ipnet-vcoco"}}
    for name, options in settings.items():
        (predictor := Predictor.load(**({"model": "vspgmn-vcoco"} | options), device="cpu"))(paths[0])
        yield Row(f"{name}, per photograph", seconds(lambda p=predictor: p(photos), **once) / len(paths), baseline)

    for name, some in [("one photograph", paths[:1]), (f"{len(paths[:24])} photographs", paths[:24])]:
        theirs = f"from bench.predicting import stock; stock({[str(path) for path in some]})()"
        ours = [*COMMAND, "predict", *some, "--out", folder / "out", "--overwrite", "--device", "cpu"]
        times = (seconds(lambda line=line: run(*line), **once) for line in (ours, [sys.executable, "-c", theirs]))
        yield Row(f"`predict`, {name}, with start-up and pictures", *times)
