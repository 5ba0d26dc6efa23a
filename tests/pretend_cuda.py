"""CUDA's rules about devices, on a machine with no GPU."""

import contextlib
import weakref

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda:0")
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}
_WAIT_FOR_THE_GPU = {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "equal", "lift_fresh"}


def stand_in_for_the_driver(monkeypatch):
    monkeypatch.setattr(torch, "Generator", Generator)
    for name, stand_in in {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "Stream": Stream,
        "current_stream": Stream,
        "stream": contextlib.nullcontext,
        "CUDAGraph": Graph,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class Generator(torch.Generator):
    """To take the place of `torch.Generator`, which needs a driver for a GPU's."""

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.on_gpu = _is_cuda(device)
        return generator

    def __init__(self, device="cpu"):
        pass


class Stream:
    def __init__(self, device):
        self.device = device

    def wait_stream(self, other):
        pass


class Graph(TorchDispatchMode):
    """Repeats the operations that it recorded, on the same memory and with no Python between.

    It computes as it records, which counts as the first replay.
    """

    def __init__(self):
        super().__init__()
        self._calls, self._generators, self._replays = [], 0, 0

    def register_generator_state(self, generator):
        self._generators += 1

    def pool(self):
        return None

    def capture_begin(self, pool, capture_error_mode):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        masks = name == "index" and any(x.dtype == torch.bool for x in _tensors(args[1]))
        if masks or name in _WAIT_FOR_THE_GPU:
            raise RuntimeError(f"{name}: operation not permitted when stream is capturing")
        if kwargs.get("generator") is not None and not self._generators:
            raise RuntimeError(f"{name}: its generator is not registered with the graph")
        result = func(*args, **kwargs)
        self._calls.append((func, args, kwargs, result))
        return result

    def replay(self):
        self._replays += 1
        with torch._C.DisableTorchFunction(), torch.inference_mode():
            for func, args, kwargs, result in self._calls if self._replays > 1 else ():
                pairs = zip(_tensors(result), _tensors(func(*args, **kwargs)), strict=True)
                for old, new in pairs:
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


class PretendCuda(TorchFunctionMode):
    """Computes on the CPU, keeps track of what would be on the GPU, and raises where CUDA would."""

    def __init__(self):
        super().__init__()
        self._storages = weakref.WeakSet()
        self.calls = 0
        """That had an input on the GPU."""

    def _on_gpu(self, tensor):
        return tensor.untyped_storage() in self._storages

    def _placed(self, result):
        self._storages.update(x.untyped_storage() for x in _tensors(result))
        return result

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        inputs = _tensors((args, kwargs))
        on_gpu = any(map(self._on_gpu, inputs))
        self.calls += on_gpu
        if name == "_parse_to":
            return func(*args, **kwargs)
        if func == Tensor.device.__get__:
            return CUDA if on_gpu else func(*args)
        if func in (Tensor.is_cpu.__get__, Tensor.is_cuda.__get__):
            return on_gpu == (func == Tensor.is_cuda.__get__)
        if name in ("to", "cpu"):
            return self._move(name, *args, **kwargs)
        if name in ("numpy", "__array__") and on_gpu:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")

        to_gpu = _is_cuda(kwargs["device"]) if kwargs.get("device") is not None else on_gpu
        generator = kwargs.get("generator")
        if generator is not None and getattr(generator, "on_gpu", False) != to_gpu:
            raise RuntimeError(f"{name}: the generator is on another device")
        if name in ("__getitem__", "__setitem__"):  # A GPU's tensor takes indices from anywhere.
            inputs = _tensors((args[0], args[2:])) if self._on_gpu(args[0]) else inputs
        changes_the_first = name.endswith("_") and not name.endswith("__")
        strays = [x for i, x in enumerate(inputs) if x.ndim or (i == 0 and changes_the_first)]
        if on_gpu and name not in _MAY_MIX and not all(map(self._on_gpu, strays)):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")

        if _is_cuda(kwargs.get("device")):
            kwargs["device"] = "cpu"
            return self._placed(func(*args, **kwargs).clone())  # It may share an array's memory.
        result = func(*args, **kwargs)
        return self._placed(result) if to_gpu and name != "copy_" else result

    def _move(self, name, tensor, *args, **kwargs):
        words = [*args, *kwargs.values()]
        places = [x for x in words if isinstance(x, str | torch.device | Tensor)]
        dtypes = [x.dtype if isinstance(x, Tensor) else x for x in words]
        dtype = next((x for x in dtypes if isinstance(x, torch.dtype)), tensor.dtype)
        to_gpu = self._on_gpu(tensor) and name != "cpu"
        if places:
            place = places[0]
            to_gpu = self._on_gpu(place) if isinstance(place, Tensor) else _is_cuda(place)
        moved = tensor.to(dtype, copy=to_gpu != self._on_gpu(tensor) or kwargs.get("copy", False))
        return self._placed(moved) if to_gpu else moved


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
