"Memory over 2,000 photographs of mixed sizes and over a 2,000-frame video, with pictures and a small detector side."

import itertools
from fractions import Fraction

import numpy as np

from bench.timing import Row, with_peak_memory
from ipnet_hoi.demo import sample_photograph
from ipnet_hoi.predictor.video import Moment, video_writer


def rows(folder):
    photograph = sample_photograph().crop((300, 0, 640, 272))
    sizes = np.random.default_rng(0).integers(250, 900, (2000, 2))
    for count in [200, 2000]:
        (photos := folder / f"photos{count}").mkdir()
        with video_writer(video := folder / f"{count}.mp4") as write:
            for number, size in enumerate(itertools.islice(sizes.tolist(), count)):
                photograph.resize(size, 0).save(photos / f"{number}.jpg")
                write(Moment(number, Fraction(number, 25), Fraction(25)), photograph)
        for source, name in [(photos, "photographs"), (video, "frames")]:
            arguments = ["predict", str(source), "--side", "128", "--out", f"{source}-found"]
            _, peak = with_peak_memory(f"from ipnet_hoi.cli import main; assert main({arguments}) == 0")
            yield Row(f"`predict --side 128`, {count:,} {name}, peak memory", peak, unit="GB")
