"A family from outside the package, as the manual shows it."

import json
import re
from pathlib import Path

import pytest

from ipnet_hoi import InputError, Predictor, hoi_dataloaders, hoi_learner, load_model, train
from ipnet_hoi.data.scenes import make_scene, make_scenes
from ipnet_hoi.data.simple import save_scenes
from ipnet_hoi.model import registry
from ipnet_hoi.training.recipes import Recipe, Schedule

MANUAL = Path(__file__).parents[1] / "nbs/manual/09_extending.ipynb"


@pytest.fixture
def recipe(monkeypatch):
    "Runs the manual's code, which registers the family."
    registry.families()
    monkeypatch.setattr(registry, "_FAMILIES", dict(registry._FAMILIES))
    text = "\n".join("".join(cell["source"]) for cell in json.loads(MANUAL.read_text())["cells"])
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", text, re.S) if "register_family(" in block)
    names = {"__name__": __name__}
    exec(code, names)
    return Recipe(names["OffsetConfig"](), None, Schedule(epochs=10, batch_size=8, lr=3e-2, validations=1))


def test_it_trains_saves_loads_and_predicts(cli, tmp_path, recipe):
    run = train(make_scenes(80), "run", recipe, validation=make_scenes(20, first_seed=500), progress=False)
    assert run.report.mean_ap > 0.4
    assert load_model("run").config == recipe.model

    scene = make_scene(5)
    found = Predictor.load("run")(scene.image, scene.detections)
    assert "kick crate" in found.phrases

    save_scenes(make_scenes(8), tmp_path)
    cli("predict", "images", "--model", "run", "--detections", "labels.json", "--out", "found")
    cli("train", "labels.json", "--init", "run", "--epochs", 1, "--out", "tuned")
    assert load_model("tuned").family.name == "offsets"


def test_it_works_in_the_learner(tmp_path, recipe):
    learn = hoi_learner(hoi_dataloaders(make_scenes(40), recipe), progress=False)
    learn.fit_one_cycle(2)
    learn.export(tmp_path)
    assert len(learn.get_preds()[0]) == 8
    del registry._FAMILIES[type(recipe.model)]
    with pytest.raises(InputError, match="import the code that registers it"):
        load_model(tmp_path)
