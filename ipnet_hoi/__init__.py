"Detect human-object interactions: photograph in, (person, verb, object) out."

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name is imported when it is first used, so that reading labels and scoring never wait for PyTorch.
_HOMES = {
    "BoxFile": "predictor.box_files",
    "Checkpoint": "training.checkpoint",
    "Detections": "core.records",
    "Event": "tracking.events",
    "Family": "model.registry",
    "Found": "predictor.results",
    "InputError": "core.files",
    "InputWarning": "core.files",
    "Predictor": "predictor",
    "evaluate": "evaluation.report",
    "from_supervision": "predictor.supervision",
    "hoi_dataloaders": "training.dataloaders",
    "hoi_learner": "training.learner",
    "load_model": "model.saved",
    "load_vocabulary": "core.vocabulary",
    "read_labels": "data.formats",
    "read_predictions": "data.formats",
    "register_family": "model.registry",
    "save_model": "model.saved",
    "show_timeline": "drawing.timeline",
    "split_labels": "data.splitting",
    "train": "training.train",
    "with_images": "core.images",
    "write_labels": "data.formats",
}

if TYPE_CHECKING:  # type checkers and editors see the same names as plain imports
    from ipnet_hoi.core.files import InputError, InputWarning
    from ipnet_hoi.core.images import with_images
    from ipnet_hoi.core.records import Detections
    from ipnet_hoi.core.vocabulary import load_vocabulary
    from ipnet_hoi.data.formats import read_labels, read_predictions, write_labels
    from ipnet_hoi.data.splitting import split_labels
    from ipnet_hoi.drawing.timeline import show_timeline
    from ipnet_hoi.evaluation.report import evaluate
    from ipnet_hoi.model.registry import Family, register_family
    from ipnet_hoi.model.saved import load_model, save_model
    from ipnet_hoi.predictor import Predictor
    from ipnet_hoi.predictor.box_files import BoxFile
    from ipnet_hoi.predictor.results import Found
    from ipnet_hoi.predictor.supervision import from_supervision
    from ipnet_hoi.tracking.events import Event
    from ipnet_hoi.training.checkpoint import Checkpoint
    from ipnet_hoi.training.dataloaders import hoi_dataloaders
    from ipnet_hoi.training.learner import hoi_learner
    from ipnet_hoi.training.train import train
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ipnet_hoi' has no attribute {name!r}")
        return getattr(import_module(f"ipnet_hoi.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__all__ = [
    "BoxFile",
    "Checkpoint",
    "Detections",
    "Event",
    "Family",
    "Found",
    "InputError",
    "InputWarning",
    "Predictor",
    "evaluate",
    "from_supervision",
    "hoi_dataloaders",
    "hoi_learner",
    "load_model",
    "load_vocabulary",
    "read_labels",
    "read_predictions",
    "register_family",
    "save_model",
    "show_timeline",
    "split_labels",
    "train",
    "with_images",
    "write_labels",
]
