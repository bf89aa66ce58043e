"Detect human-object interactions: photograph in, (person, verb, object) out."

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported when it is first used, so that reading labels and scoring never wait for PyTorch.
_HOMES = {
    "Detections": "core.records",
    "Found": "predictor.results",
    "InputError": "core.files",
    "Predictor": "predictor",
    "evaluate": "evaluation.report",
    "from_supervision": "predictor.results",
    "load_model": "model.saved",
    "load_vocabulary": "core.vocabulary",
    "read_labels": "data.formats",
    "read_predictions": "data.formats",
    "split_labels": "data.splitting",
    "train": "training.train",
    "with_images": "core.images",
    "write_labels": "data.formats",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ipnet_hoi' has no attribute {name!r}")
    return getattr(import_module(f"ipnet_hoi.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
