"The official evaluators' outputs, through the command line."

import json

import pytest


def assert_matches(got, wanted, tolerance):
    for key, value in wanted.items():
        if isinstance(value, dict):
            assert_matches(got[key], value, tolerance)
            assert key != "ap" or got[key].keys() == value.keys()
        else:
            assert got[key] == pytest.approx(value, abs=tolerance), key


def check(cli, expected, *arguments, skip=()):
    wanted = json.loads(expected.read_text())
    tolerance = wanted.pop("tolerance")
    wanted = {key: value for key, value in wanted.items() if key not in ("source", "other_evaluators", *skip)}
    assert_matches(json.loads(cli("evaluate", *arguments, "--json").out), wanted, tolerance)


@pytest.mark.parametrize("case", ["hico", "hico_ties"])
def test_hico(cli, shared, case):
    folder = shared / "golden" / case
    check(cli, folder / "expected.json", folder / "ground_truth.json", folder / "predictions.jsonl.gz")


def test_vcoco(cli, shared):
    folder = shared / "golden/vcoco"
    files = folder / "vcoco.json", folder / "predictions.jsonl.gz"
    check(cli, folder / "expected.json", *files, "--instances", folder / "instances.json")
    check(cli, folder / "expected_pairs.json", *files, "--pairs-only")


def test_vcoco_through_the_official_pickle(cli, shared):
    folder = shared / "golden/vcoco"
    cli("convert", folder / "predictions.jsonl.gz", "found.pkl", "--to", "vcoco-pickle")
    check(cli, folder / "expected.json", folder, "found.pkl")


@pytest.mark.parametrize(("layout", "labels"), [("hico-mat", "anno-bbox"), ("ppdm", "ppdm")])
def test_ties_survive_other_layouts(cli, shared, layout, labels):
    folder = shared / "golden/hico_ties"
    cli("convert", folder / "ground_truth.json", "labels", "--to", labels)
    cli("convert", folder / "predictions.jsonl.gz", "found", "--to", layout, "--labels", "labels")
    check(cli, folder / "expected.json", "labels", "found")
