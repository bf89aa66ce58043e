"The authors' network, loaded from a checkpoint in their layout."

import zlib

import numpy as np
import pytest
import torch

from ipnet_hoi.ipnet.checkpoints import load_centernet
from ipnet_hoi.ipnet.release import import_release


def made_up(name, shape):
    r = np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)
    if name == "input":
        value = 2 * r - 1
    elif len(shape) == 4:
        value = (2 * r - 1) * np.sqrt(3 / np.prod(shape[1:]))
    else:
        value = 1 + r if name.endswith("running_var") else 0.5 + r if name.endswith("weight") else (2 * r - 1) / 10
    return torch.from_numpy(value.astype(np.float32))


def test_the_released_network_is_reproduced(shared, tmp_path):
    lines = [line.split("\t") for line in (shared / "golden/ipnet/tensors.tsv").read_text().splitlines()]
    tensors = {name: made_up(name, [int(size) for size in shape.split(",")]) for name, shape in lines}
    torch.save({"epoch": 50, "state_dict": {f"module.{name}": x for name, x in tensors.items()}}, tmp_path / "a.pth")
    model = import_release(tmp_path / "a.pth")
    with torch.no_grad():
        outputs = model.network.ipnet(made_up("input", (1, 3, 256, 384)), every_stack=True)
    expected = np.load(shared / "golden/ipnet/expected.npz")
    for head, maps in zip(["hm_act_f", "wh_act"], outputs, strict=True):
        for stack in range(2):
            wanted = expected[f"{head}.{stack}"]
            error = np.linalg.norm(maps[0, stack, :, ::2, ::2].numpy() - wanted) / np.linalg.norm(wanted)
            print(head, stack, error)
            assert error < 1e-5

    body = {name: x for name, x in tensors.items() if not name.startswith(("ct_", "hm_", "wh_"))}
    body |= {"pre.0.bn.bias": torch.full((128,), 7.0), "hm.0.1.weight": torch.zeros(80, 256, 1, 1)}
    torch.save({"state_dict": body}, tmp_path / "a.pth")
    load_centernet(model, tmp_path / "a.pth")
    (tmp_path / "a.pth").unlink()
    assert model.network.config.bgr and model.network.ipnet.backbone.stem[0].bn.bias.tolist() == pytest.approx(
        [7] * 128
    )
