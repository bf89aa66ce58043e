import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from ipnet_hoi.cli import main

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    "The folder of real labels and official outputs, which is not part of the project."
    folder = Path(os.environ.get("IPNET_HOI_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "golden").is_dir():
        pytest.skip("the reference data is absent; set IPNET_HOI_SHARED to its folder")
    return folder


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    "Runs the command in a scratch folder, and expects success unless told otherwise."
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        outcome = Outcome(main([str(argument) for argument in arguments]), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture
def no_text_tower(monkeypatch):
    monkeypatch.setattr("ipnet_hoi.open.asking.text_tower", lambda *_: pytest.fail("the text tower was loaded"))
