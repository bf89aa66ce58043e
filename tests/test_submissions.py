"The quick ways to write MATLAB tables and to resample scores, against the plain ones."

import io
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat, savemat

from bench.inputs import guesses, hico_like_labels
from ipnet_hoi import evaluate
from ipnet_hoi.core.boxes import FROM_ZERO
from ipnet_hoi.core.files import InputError
from ipnet_hoi.data.mat_tables import save_mat_table
from ipnet_hoi.data.submissions import write_hico_mat
from ipnet_hoi.evaluation.intervals import resampled_means
from ipnet_hoi.evaluation.matching import precision_recall

VARIABLE_START = 128 + 8


@st.composite
def tables(draw):
    shape = draw(st.tuples(st.integers(1, 4), st.integers(1, 5)))
    places = draw(st.lists(st.tuples(*(st.integers(0, side - 1) for side in shape)), max_size=30))
    columns = draw(st.integers(1, 9))
    values = draw(st.lists(st.floats(), min_size=len(places) * columns, max_size=len(places) * columns))
    return shape, np.array(places, dtype=np.int64).reshape(-1, 2), np.array(values).reshape(-1, columns)


@given(tables())
def test_a_table_has_the_bytes_that_scipy_writes(tmp_path, table):
    shape, places, rows = table
    cells = np.empty(shape, dtype=object)
    for place in np.ndindex(shape):
        own = rows[(places == place).all(axis=1)]
        cells[place] = own if len(own) else np.zeros((0, 0))
    savemat(theirs := io.BytesIO(), {"all_boxes": cells}, do_compression=True)
    save_mat_table(tmp_path / "a.mat", "all_boxes", shape, tuple(places.T), rows)
    ours = (tmp_path / "a.mat").read_bytes()
    assert zlib.decompress(ours[VARIABLE_START:]) == zlib.decompress(theirs.getvalue()[VARIABLE_START:])
    assert loadmat(io.BytesIO(ours))["all_boxes"].shape == shape


def test_a_table_that_matlab_could_not_read_is_refused(tmp_path):
    rows = np.broadcast_to(0.0, (1 << 25, 9))
    with pytest.raises(InputError, match="too many for MATLAB"):
        save_mat_table(tmp_path / "a.mat", "all_boxes", (1, 1), (rows[:, 0], rows[:, 0]), rows)
    assert not list(tmp_path.iterdir())


def test_each_triplet_is_in_the_cell_of_its_class_and_image(tmp_path):
    rng = np.random.default_rng(0)
    labels = hico_like_labels(rng, 4)
    predictions = guesses(rng, labels, 200)
    found = predictions.found
    write_hico_mat(predictions, tmp_path, predictions.images)
    rows = np.column_stack([found.human_boxes - FROM_ZERO, found.object_boxes - FROM_ZERO, found.scores])
    for thing in range(80):
        cells = loadmat(tmp_path / f"detections_{thing + 1:02d}.mat")["all_boxes"]
        actions = [action for action, own in labels.vocabulary.classes if own == thing]
        assert cells.shape == (len(actions), 4)
        for (row, image), cell in np.ndenumerate(cells):
            own = (found.object_ids == thing) & (found.action_ids == actions[row]) & (predictions.image_ids == image)
            assert cell.tolist() == rows[own].tolist()


@pytest.mark.parametrize("pairs_only", [False, True])
@pytest.mark.parametrize("unlabelled_ap", [0.0, np.nan])
def test_setting_unlabelled_classes_aside_changes_no_resampled_mean(pairs_only, unlabelled_ap):
    rng = np.random.default_rng(0)
    labels = hico_like_labels(rng, 30)
    for result in evaluate(labels, guesses(rng, labels, 50), pairs_only).results.values():
        result = replace(result, unlabelled_ap=unlabelled_ap)
        assert (result.label_counts == 0).any()
        draws = resampled_means(result, len(labels), rounds=3)
        weighting = np.random.default_rng(0)
        for number in range(3):
            weights = np.ceil(1000 * weighting.exponential(size=len(labels))).astype(np.int64)
            means = result.means_of(result.ap_of(precision_recall(result.ranking, len(result.names), weights)))
            assert max(means.values()) > 0
            np.testing.assert_equal({group: values[number] for group, values in draws.items()}, means)
