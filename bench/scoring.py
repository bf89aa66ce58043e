"Scoring HICO-DET's test set, and writing its official submission files."

import numpy as np

from bench.inputs import guesses, hico_like_labels
from bench.timing import COMMAND, Row, run, seconds, with_peak_memory
from ipnet_hoi import evaluate, read_labels, read_predictions, write_labels
from ipnet_hoi.data.predictions import write_lines


def rows(folder):
    rng = np.random.default_rng(0)
    labels_path = folder / "labels.json"
    path = folder / "found.jsonl.gz"
    write_labels(labels := hico_like_labels(rng, 9658), labels_path, "hico-pairs")
    command = [*COMMAND, "evaluate", labels_path, path, "--json"]
    for each in [10, 100]:
        write_lines(guesses(rng, labels, each), path)
        size = f"{each * len(labels):,} lines"
        scoring = seconds(lambda: run(*command))
        yield Row(f"`evaluate`, {size}", scoring)
    convert = [*COMMAND, "convert", path, folder / "mat", "--to", "hico-mat", "--labels", labels_path, "--overwrite"]
    yield Row("`convert --to hico-mat`, against `evaluate` on those lines", seconds(lambda: run(*convert)), scoring)
    labels = read_labels(labels_path)
    found = read_predictions(path)
    yield Row("scoring alone, from Python", seconds(lambda: repr(evaluate(labels, found))))
    measured = f"from ipnet_hoi.cli import main; main({[str(each) for each in command[1:]]})"
    yield Row("`evaluate`, peak memory", with_peak_memory(measured)[1], unit="GB")

    path.write_bytes(path.read_bytes() * 10)  # gzip files can be joined
    yield Row(f"`evaluate`, {10 * len(found):,} lines", seconds(lambda: run(*command), repeat=1, warm=0))
    yield Row("the same, peak memory", with_peak_memory(measured)[1], unit="GB")
