"Whatever happens to a file, the outcome is a result or an `InputError` that names it."

import contextlib
import gzip
import json
import os
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from ipnet_hoi import Detections, InputError, evaluate, load_vocabulary, read_labels, read_predictions, write_labels
from ipnet_hoi.core.records import Labels, Sample, link
from ipnet_hoi.data import submissions
from ipnet_hoi.data.inspection import class_counts, totals, twin_boxes
from ipnet_hoi.data.label_studio import write_prelabels
from ipnet_hoi.data.predictions import Predictions, write_lines
from ipnet_hoi.evaluation.report import report_json
from ipnet_hoi.predictor.box_files import BoxFile
from ipnet_hoi.predictor.sources import Source

pytestmark = [
    pytest.mark.filterwarnings("ignore::ipnet_hoi.core.files.InputWarning"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
EXAMPLES = int(os.environ.get("IPNET_HOI_DAMAGES", 40))  # for each kind of file
NAME = "COCO_val2014_000000000007.jpg"
SIZE = (320, 240)
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    7,
    0.5,
    -1e308,
    1e308,
    2**63,
    10**30,
    "",
    " ",
    "7",
    "nan",
    "inf",
    "x\0",
    "²",
    [],
    {},
    [[]],
]
ODD_BYTES = [b"", b"-", b"0", b"9e99", b'"', b"[", b"}", b",", b"<", b" ", b"\n", b"\0", b"\xff", b"r", b"\x7f" * 4]


def riding(name):
    vocabulary = load_vocabulary(name)
    boxes = Detections.of([[100, 20, 170, 170], [70, 90, 230, 220]], ["person", "horse"])
    verb = vocabulary.action_ids(["ride", "ride_instr"]).max()
    return Labels(vocabulary, [Sample(NAME, SIZE, boxes, np.array([[0, verb, 1]]))])


def predicted(name):
    labels = riding(name)
    return Predictions.of({NAME: link(labels.vocabulary, labels.samples[0].detections, labels.samples[0].links, 0.9)})


def write_clean_files():
    own = replace(riding("hico"), vocabulary=replace(load_vocabulary("hico"), classes=(), rare=()))
    posed = replace(own.samples[0].detections, poses=np.ones((2, 17, 3)))
    write_labels(replace(riding("vcoco"), samples=[replace(riding("vcoco").samples[0], detections=posed)]), "simple")
    for layout in ["ppdm", "vcoco", "vcoco-pairs"]:
        write_labels(riding("vcoco"), layout, layout)
    for layout in ["hico-pairs", "anno-bbox"]:
        write_labels(own, layout, layout)
    instances = json.loads(Path("instances_vcoco").read_text())  # whose 78 unused classes would get all the damage
    instances["categories"] = [entry for entry in instances["categories"] if entry["id"] in (1, 19)]
    Path("instances_vcoco").write_text(json.dumps(instances))
    write_lines(predicted("hico"), Path("lines"))
    submissions.write_ppdm_predictions(predicted("hico"), Path("ppdm-results"), load_vocabulary("hico"))
    write_prelabels(predicted("hico"), Path("tasks"), {NAME: SIZE})
    Image.new("RGB", SIZE).save(NAME)

    record = {"image_id": 7, "person_box": np.array([100.0, 20, 170, 170]), "ride_instr": [70, 90, 230, 220, 0.9]}
    result = {"image_id": 7, "category_id": 1, "bbox": [1, 2, 30, 40], "score": 0.9, "file_name": NAME}
    odgt = {"file_name": NAME, "width": 320, "height": 240, "gtboxes": [{"tag": "person", "box": [1, 2, 30, 40]}]}
    odgt["hoi"] = [{"subject_id": 0, "object_id": -1, "interaction": "run"}]
    (task,) = json.loads(Path("tasks").read_text().replace('"predictions"', '"annotations"'))
    shapes = [
        {"type": "polygonlabels", "value": {"points": [[1, 2], [30, 40]], "polygonlabels": ["kite"]}},
        {"type": "ellipselabels", "value": {"x": 9, "radiusX": 3, "rotation": 5, "ellipselabels": ["ball"]}},
    ]
    task["annotations"][0]["result"] += shapes
    vocabulary = {"objects": {"1": "person", "2": "horse"}, "verbs": ["ride", {"verb": "run", "takes_object": False}]}
    vocabulary |= {"classes": [["ride", "horse"]], "rare": [0]}
    texts = {
        "results": json.dumps([result, result | {"category_id": 2, "bbox": None, "keypoints": [5] * 51}]),
        "video-lines": json.dumps(json.loads(Path("lines").read_text()) | {"frame": 3, "time": 0.1, "track": 1}),
        "triplet-list": f"[{Path('lines').read_text()}]",
        "odgt": json.dumps(odgt),
        "label-studio": json.dumps([task]),
        "voc": "<?xml version='1.0' encoding='utf-8'?><annotation><filename>a.jpg</filename>"
        "<size><width>320</width><height>240</height></size><object><name>person</name><action>run</action>"
        "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox></object></annotation>",
        "yolo": "0 0.5 0.5 0.2 0.4\n1 0.4 0.6 0.1 0.1 0.9\n",
        "vocabulary": json.dumps(vocabulary),
        "classes": "1 person\n2 horse\n",
        "classes.yaml": "names:\n  0: person\n  1: horse\n",
        "sizes": json.dumps({NAME: SIZE, "yolo": SIZE, "damaged": SIZE}),
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    Path("pickle").write_bytes(pickle.dumps([record], 2))
    for name in ["lines", "simple"]:
        Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes(), mtime=0))
    cells = np.empty((600, 1), dtype=object)
    cells.fill(np.zeros((0, 0)))
    cells[18, 0] = np.array([[1, 2, 30, 40, 1, 2, 30, 40, 0.9]])
    savemat("hico-mat", {"all_boxes": cells}, appendmat=False, do_compression=True)
    actions = np.array([("horse", "ride")], dtype=[("nname", object), ("vname", object)])
    tags = {"anno_test": np.ones((1, 1)), "list_test": np.array([NAME], dtype=object), "list_action": actions}
    savemat("anno", tags, appendmat=False, do_compression=True)
    savemat("plain-hico-mat", {"all_boxes": cells}, appendmat=False)
    savemat("plain-anno", tags, appendmat=False)


def use_labels(path, *arguments, **options):
    labels = read_labels(path, *arguments, **options)
    for sample in labels.samples:
        assert np.isfinite(sample.detections.boxes).all()
        assert len(twin_boxes(sample.detections)) < max(len(sample.detections), 1)
    assert class_counts(labels).total() <= totals(labels)["interactions"]
    write_labels(labels, "again")
    if class_counts(labels):
        assert evaluate(labels, {sample.name: labels.interactions(sample) for sample in labels.samples}).summary()


def use_predictions(path, vocabulary="hico"):
    predictions = read_predictions(path, riding(vocabulary))
    write_lines(predictions, Path("again"))
    assert report_json(evaluate(riding(vocabulary), predictions))


def use_boxes(path, vocabulary):
    boxes = BoxFile(path, [Source(NAME, Path(NAME))], vocabulary)
    assert all(np.isfinite(sample.detections.boxes).all() for sample in boxes.samples.values())


USES = {
    **dict.fromkeys(["simple", "simple.gz", "hico-pairs", "vcoco-pairs", "anno-bbox", "anno"], use_labels),
    **dict.fromkeys(["odgt", "label-studio", "voc", "instances_vcoco", "plain-anno"], use_labels),
    "ppdm": lambda path: use_labels(path, "vcoco"),
    "ppdm skipping": lambda path: use_labels(path, "vcoco", skip_bad=True),
    "ppdm without a vocabulary": use_labels,
    "simple skipping": lambda path: use_labels(path, skip_bad=True),
    "label-studio skipping": lambda path: use_labels(path, skip_bad=True),
    "vcoco": lambda path: use_labels(path, instances="instances_vcoco"),
    "instances_vcoco beside its labels": lambda path: use_labels("vcoco", instances=path),
    "yolo": lambda path: use_labels(path, "coco80", sizes="sizes"),
    "sizes": lambda path: use_labels("vcoco-pairs", sizes=path),
    "results": lambda path: use_boxes(path, "coco91"),
    **dict.fromkeys(["vocabulary", "classes", "classes.yaml"], lambda path: use_boxes("results", path)),
    **dict.fromkeys(["lines", "lines.gz", "triplet-list", "ppdm-results", "hico-mat"], use_predictions),
    "video-lines": lambda path: write_lines(read_predictions(path), Path("again")),
    "plain-hico-mat": use_predictions,
    "pickle": lambda path: use_predictions(path, "vcoco"),
}


@pytest.mark.parametrize("kind", USES)
def test_the_files_are_sound_before_they_are_damaged(clean_files, kind):
    refusal = pytest.raises(InputError, match="--vocabulary") if "without" in kind else contextlib.nullcontext()
    with refusal:
        USES[kind](Path(kind.split()[0]))


def with_odd_value(draw, value):
    "`value` with something inside it removed, repeated or replaced."
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 7)) == 7:
        return draw(st.sampled_from(ODD_VALUES))
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    change = draw(st.integers(0, 7))
    if change == 7:
        del value[key]
    elif change == 6 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = with_odd_value(draw, value[key])
    return value


def damaged(draw, content):
    if content.startswith((b"{", b"[", b"\x80")) and draw(st.integers(0, 3)):
        if content.startswith(b"\x80"):
            return pickle.dumps(with_odd_value(draw, pickle.loads(content)), 2)
        return json.dumps(with_odd_value(draw, json.loads(content))).encode()
    start = draw(st.integers(0, len(content) - 1))
    length = draw(st.sampled_from([1, 1, 1, 0, 4, len(content)]))
    return content[:start] + draw(st.sampled_from(ODD_BYTES)) + content[start + length :]


@pytest.fixture(scope="module")
def clean_files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("files"))
        write_clean_files()
        yield


@pytest.mark.parametrize("kind", USES)
@given(data=st.data())
@settings(max_examples=EXAMPLES)
def test_a_damaged_file_is_read_or_refused_by_name(clean_files, kind, data):
    clean = Path(kind.split()[0])
    path = Path("damaged").with_suffix(clean.suffix)
    path.write_bytes(damaged(data.draw, clean.read_bytes()))
    try:
        USES[kind](path)
    except InputError as error:
        companions = ["results"] if kind.startswith(("vocabulary", "classes")) else ["vcoco:"]  # which no longer fit it
        assert any(name in str(error) for name in ["damaged", *companions])
