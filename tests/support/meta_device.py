"""PyTorch's meta device as a stand-in for a GPU: it holds no values, and keeps CUDA's rules."""

from contextlib import contextmanager, nullcontext
from importlib import import_module

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cinesr.models import inference
from cinesr.training import distributed

aten = torch.ops.aten
META = torch.device("meta")
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class MixedDevicesError(Exception):
    """CUDA would refuse this operation."""


class _CudaRules(TorchDispatchMode):
    """Refuses to mix the meta device with the CPU. Whatever is read back from it is all ones."""

    def __init__(self):
        super().__init__()
        self.operations = set()  # that ran on the device

    def __torch_dispatch__(self, operation, _types, arguments=(), options=None):
        options, kind = options or {}, operation.overloadpacket
        # Indices may stay on the CPU, unless what they index is there too.
        indexes_the_device = kind in _INDEXING and arguments[0].is_meta
        operands = (arguments[0], arguments[2:]) if indexes_the_device else arguments
        leaves = tree_leaves((operands, options))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if not any(tensor.is_meta for tensor in tensors) and options.get("device") != META:
            return operation(*arguments, **options)
        with self:  # in inference mode, `to` and `item` come whole
            if (result := operation.decompose(*arguments, **options)) is not NotImplemented:
                return result
        self.operations.add(kind)
        if kind is aten._local_scalar_dense:
            return torch.ones((), dtype=arguments[0].dtype).item()
        if kind is aten._to_copy and options.get("device") == torch.device("cpu"):
            return torch.ones(arguments[0].shape, dtype=options.get("dtype") or arguments[0].dtype)
        if kind is aten.copy_ and not arguments[0].is_meta:
            return arguments[0].fill_(1)
        # A number on the CPU mixes with any device, but no result may be written to it.
        strays = [tensor for tensor in tensors if not tensor.is_meta and tensor.dim()]
        if kind.__name__.endswith("_") and tensors and not tensors[0].is_meta:
            strays.append(tensors[0])
        if (strays and kind not in (aten._to_copy, aten.copy_)) or options.get("generator"):
            raise MixedDevicesError(f"{operation} is given a tensor or generator of the CPU")
        return operation(*arguments, **options)


@contextmanager
def as_on_a_gpu():
    """Within it, `load_model` and the trainer get the meta device whichever they ask for."""
    with pytest.MonkeyPatch.context() as patch:
        for module in inference, distributed:
            patch.setattr(module, "choose_device", lambda name: META)
        patch.setitem(inference.BATCH_PIXELS, "meta", inference.BATCH_PIXELS["cuda"])
        # These two refuse the meta device by its name.
        patch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
        adam = import_module("torch.optim.adam")
        patch.setattr(adam, "_device_dtype_check_for_fused", lambda *_: None)
        with _CudaRules() as rules:
            yield rules
