"""Where a network runs, in which precision, and how pixels get there and back."""

import ctypes
import platform
import re
from typing import Any

import torch
from numpy.typing import NDArray

from cinesr.errors import ModelError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's malloc.h


def choose_device(name: str) -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise ModelError(f"The device must be auto, cpu or cuda:N, not {name!r}.")
    index, found = int(match[1] or 0), torch.cuda.device_count()
    if index >= found:
        raise ModelError(f"There is no device {name}: torch finds {found} NVIDIA GPUs.")
    return torch.device("cuda", index)


def fast_precision(device: torch.device) -> torch.dtype:
    """16 bits where the hardware has them. Emulated bfloat16 is far slower than float32."""
    if device.type == "cuda":
        return torch.float16
    in_use = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if in_use and torch.cpu._is_avx512_bf16_supported() else torch.float32


def reuse_freed_memory() -> None:
    """Else glibc hands each layer's features back to the system, and the next faults them in."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def to_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """A GPU fetches it from pinned memory, while Python goes on."""
    tensor = torch.tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def to_host(tensor: torch.Tensor) -> NDArray[Any]:
    """A GPU writes it straight into pinned memory."""
    if tensor.is_cuda:
        tensor = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
    return tensor.numpy()


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, precision, enabled=precision != torch.float32)
