import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from strategies import triplets

from bench.inputs import guesses
from bench.round_trip import round_trip
from ipnet_hoi import evaluate, load_vocabulary, read_labels
from ipnet_hoi.core.images import list_images
from ipnet_hoi.data.inspection import totals
from ipnet_hoi.evaluation.hico import rare_classes


def all_triplets(labels):
    return [row for sample in labels.samples for row in triplets(sample.name, labels.interactions(sample))]


def test_both_hico_test_files_agree(shared):
    folder = shared / "data/hico"
    pairs = read_labels(folder / "instances_test2015.json")
    ppdm = read_labels(folder / "test_hico.json")
    assert (len(ppdm), totals(ppdm)["interactions"]) == (9658, 33_405)
    assert all_triplets(pairs) == all_triplets(ppdm)

    found = guesses(np.random.default_rng(0), pairs, each=20)
    one, other, official = (evaluate(labels, found) for labels in (pairs, ppdm, read_labels(folder)))
    for setting in one.results:
        assert one.results[setting].ap.tolist() == other.results[setting].ap.tolist()
    assert official.mean_ap == one.mean_ap > 0
    assert one.mean_ap < official.results["known_object"].means["full"] < one.results["known_object"].means["full"]


def test_the_rare_classes_follow_from_the_training_labels(shared):
    hico = load_vocabulary("hico")
    training = read_labels(shared / "data/hico", split="train")
    assert np.flatnonzero(rare_classes(training, hico.classes)).tolist() == list(hico.rare)
    assert len(hico.rare) == 138


def test_hoia_needs_its_vocabulary(cli, shared):
    path = shared / "data/formats/hoia_sample.json"
    assert "--vocabulary" in cli("inspect", path, status=1).err
    report = json.loads(cli("inspect", path, "--vocabulary", "hoia", "--json").out)
    assert report["totals"]["images"] == 200 and report["classes"]["smoke cigarette"] > 0


def test_vcoco_as_pairs_is_scored_by_pair_map(shared):
    labels = read_labels(shared / "data/formats/instances_vcoco_val.json")
    report = evaluate(labels, {sample.name: labels.interactions(sample) for sample in labels.samples})
    assert list(report.results) == ["pair"] and report.mean_ap > 0.99


def test_a_folder_says_which_split_it_lacks(cli, shared):
    assert "trainval, train, val" in cli("inspect", shared / "data/vcoco", status=1).err


def test_points_come_back_as_the_pairs_that_made_them(shared):
    training, labels = (read_labels(shared / "data/vcoco", split=split) for split in ["train", "val"])
    recall, precision = round_trip(replace(labels, samples=labels.samples[::4]), training)["best-fit"]
    assert recall >= 0.97 and precision >= 0.95


def test_vcoco_is_read_with_its_bystanders_and_poses(shared):
    counts = totals(read_labels(shared / "data/vcoco/vcoco_trainval.json"))
    assert (counts["images"], counts["people"] - counts["bystanders"]) == (5248, 7685)
    assert counts["poses"] == pytest.approx(14_216, rel=0.05)


def test_vcocos_four_means_are_printed_with_their_labels(cli, shared):
    folder = shared / "golden/vcoco"
    files = folder / "vcoco.json", folder / "predictions.jsonl.gz", "--instances", folder / "instances.json"
    rows = re.findall(r"scenario (\d) +(\d+) classes +([\d.]+)", cli("evaluate", *files).out)
    assert [row[:2] for row in rows] == [("1", "24"), ("1", "25"), ("2", "24"), ("2", "25")]
    assert len({row[2] for row in rows}) == 4


def test_coco_2017_names_are_found_by_image_id(shared, tmp_path):
    photograph = next(iter(list_images(shared / "data/vcoco/images").values()))
    number = int(photograph.stem.split("_")[-1])
    for name in [f"{number:012d}.jpg", f"COCO_train2014_{number:012d}.jpg"]:
        (folder := tmp_path / name[:4]).mkdir()
        shutil.copy(photograph, folder / name)
        labels = read_labels(shared / "data/vcoco", split="trainval", images=folder)
        assert [sample.image for sample in labels.samples if sample.image] == [folder / name]
