"Memory over 2,000 photographs of mixed sizes, with pictures and a small detector side."

import numpy as np

from bench.timing import Row, with_peak_memory
from ipnet_hoi.demo import sample_photograph


def rows(folder):
    photograph = sample_photograph().crop((300, 0, 640, 272))
    sizes = np.random.default_rng(0).integers(250, 900, (2000, 2))
    for count in [200, 2000]:
        (photos := folder / f"photos{count}").mkdir()
        for number, size in enumerate(sizes[:count].tolist()):
            photograph.resize(size, 0).save(photos / f"{number}.jpg")
        arguments = ["predict", str(photos), "--side", "128", "--out", f"{photos}-found"]
        _, peak = with_peak_memory(f"from ipnet_hoi.cli import main; assert main({arguments}) == 0")
        yield Row(f"`predict --side 128`, {count:,} photographs, peak memory", peak, unit="GB")
