"Hourglass-104 at 512 pixels on a GPU. It downloads nothing."

from dataclasses import replace

import numpy as np

from bench.inputs import crowd
from bench.timing import Row, seconds
from ipnet_hoi import train, with_images
from ipnet_hoi.data.scenes import make_scenes
from ipnet_hoi.model import build_model, for_inference
from ipnet_hoi.perception.devices import Placement
from ipnet_hoi.training.recipes import RECIPES


def rows(folder, device="cuda", recipe=RECIPES["paper"], images=580, batch=32, compile=True):
    "The other arguments let a CPU go through the same steps in small."
    recipe = replace(recipe, model=replace(recipe.model, flip_test=False))
    scenes = make_scenes(images)
    for sample in scenes.samples:
        sample.image.resize((640, 480)).save(folder / f"{sample.name}.jpg")
    samples = [
        replace(
            s, name=f"{s.name}.jpg", size=(640, 480), detections=replace(s.detections, boxes=s.detections.boxes * 2.5)
        )
        for s in scenes.samples
    ]
    labels = with_images(replace(scenes, samples=samples), folder)

    model = for_inference(build_model(recipe.model, labels.vocabulary), Placement.of(device), compile)
    crowded = replace(labels.samples[0], detections=crowd(np.random.default_rng(0), 3, 7))
    pixels = model.transform(crowded)["pixels"][None]
    for count in [1, batch]:

        def predict(count=count):
            outputs = model.forward({"pixels": pixels.to(device).expand(count, -1, -1, -1).contiguous()})
            model.postprocessor(outputs, [crowded] * count)

        yield Row(f"batch of {count}, per image, with grouping", 1000 * seconds(predict, 10, 3) / count, unit="ms")

    few = replace(labels, samples=labels.samples[:4])
    whole = recipe.schedule.batch_size
    settings = {"epochs": 3, "micro_batch": whole, "validations": 1, "compile": compile, "progress": False}
    history = train(labels, None, recipe, validation=few, device=device, **settings).history
    yield Row("training, per image, from JPEG files", 1000 * history[1].seconds / (images // whole * whole), unit="ms")
