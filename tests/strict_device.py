"""A pretended GPU, whose tensors are really on the CPU.

Like Apple's, it has no float64. Like any GPU, it refuses to mix its tensors with the CPU's or to give them to NumPy.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 1)
_HOST = torch.device("cpu")
_MAY_MIX = {"__getitem__", "__setitem__", "__set__", "copy_", "_has_compatible_shallow_copy_type", "expand_as"}


class DeviceError(Exception):
    pass


def _is_on_device(tensor):
    return getattr(tensor.untyped_storage(), "is_on_device", False)


def _destination(name, args, kwargs):
    "The device that a call names, if it names one."
    if name == "cpu":
        return _HOST
    if kwargs.get("device") is not None:
        return torch.device(kwargs["device"])
    for argument in args[1:] if name in ("to", "type_as") else []:
        if isinstance(argument, Tensor):
            return DEVICE if _is_on_device(argument) else _HOST
        if isinstance(argument, torch.device | str):
            return torch.device(argument)
    return None


class StrictDevice(TorchFunctionMode):
    def __init__(self, has_float64=False):
        super().__init__()
        self.has_float64 = has_float64
        self.calls = 0  # that made a tensor on the device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if function == Tensor.device.__get__ and _is_on_device(args[0]):
            return DEVICE
        inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if name in ("__getitem__", "__setitem__", "copy_"):
            inputs = inputs[:1]
        from_device = any(map(_is_on_device, inputs))
        destination = _destination(name, args, kwargs)
        if from_device and name in ("numpy", "__array__"):
            raise DeviceError("NumPy was given a tensor of the device")
        is_mixed = from_device and any(tensor.ndim and not _is_on_device(tensor) for tensor in inputs)
        if is_mixed and destination is None and name not in _MAY_MIX:
            raise DeviceError(f"{name} was given tensors of the device and of the CPU")

        result = function(*args, **kwargs)
        to_device = from_device if destination is None else destination == DEVICE
        if destination is not None and isinstance(result, Tensor) and _is_on_device(result) != to_device:
            result = result.clone()
        for tensor in tree_leaves(result) if to_device else []:
            if isinstance(tensor, Tensor):
                if tensor.dtype == torch.float64 and not self.has_float64:
                    raise DeviceError(f"{name} put float64 on the device")
                tensor.untyped_storage().is_on_device = True
                self.calls += 1
        return result
