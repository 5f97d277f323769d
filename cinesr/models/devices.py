"""Where a network runs, in which precision, and how pixels get there and back."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cinesr.errors import ModelError

_OLDER_BUILD = "install PyTorch's CUDA 12.6 build"
_ADVICE = {  # by words of CUDA's or PyTorch's message
    "no kernel image": f"This build of PyTorch does not know the card; for a V100 or a P40, "
    f"{_OLDER_BUILD}.",
    "too old|insufficient": f"CUDA 13 needs driver 580 or later; update it, or {_OLDER_BUILD}.",
    "not compiled with CUDA": "Install a build of PyTorch with CUDA.",
    "out of memory|busy or unavailable": "Another program holds the card; nvidia-smi lists them.",
    "unknown error": "Run `nvidia-modprobe -u -c 0` as root, or restart the machine.",
}
# Only PyTorch's own allocator raises OutOfMemoryError. cuFFT, cuBLAS and cuDNN allocate beside it.
_SHORTAGE = re.compile(
    r"CUFFT_INTERNAL_ERROR|ALLOC(ATION)?_FAILED|CUDA error: out of memory|can't allocate memory"
)


def choose_device(name: str) -> torch.device:
    """The device named `auto`, `cpu`, `cuda` or `cuda:N`.

    Only `auto` takes the CPU where CUDA cannot start.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise ModelError(f"The device must be auto, cpu or cuda:N, not {name!r}.")
    index, found = int(match[1] or 0), torch.cuda.device_count()
    if index >= found:
        build = "" if torch.version.cuda else ", as it is the build for CPUs"
        raise ModelError(f"There is no device {name}: torch finds {found} NVIDIA GPUs{build}.")
    with explaining_device_errors(name):
        torch.cuda.init()  # the count comes from NVML, which lists cards that CUDA cannot use
    return torch.device("cuda", index)


def why_no_gpu() -> str | None:
    """Why CUDA cannot start although this machine seems to have an NVIDIA GPU."""
    if torch.cuda.device_count() or shutil.which("nvidia-smi"):
        try:
            with explaining_device_errors("The GPU"):
                torch.cuda.init()
        except ModelError as error:
            return str(error)
    return None


@contextmanager
def explaining_device_errors(device: object) -> Iterator[None]:
    """Turns a device's failure into a `ModelError` with its cause. Not for work on patients' data,
    as it quotes the message."""
    try:
        yield
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        cause = re.split(r"\n|\. ", str(error).strip())[0].rstrip(".")
        advice = [text for words, text in _ADVICE.items() if re.search(words, cause)]
        raise ModelError(" ".join([f"{device} cannot be used: {cause}.", *advice])) from error


@contextmanager
def raising_out_of_memory() -> Iterator[None]:
    """Raises `torch.OutOfMemoryError` for a shortage of memory, whichever library met it."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not isinstance(error, MemoryError) and not _SHORTAGE.search(str(error)):
            raise
        torch.cuda.empty_cache()  # what PyTorch keeps for reuse, those libraries cannot have
        raise torch.OutOfMemoryError(str(error)) from error


def fast_precision(device: torch.device) -> torch.dtype:
    """The fastest float type: 16 bits where the hardware has them.

    Emulated bfloat16 is far slower than float32.
    """
    if device.type == "cuda":  # before Volta, as on a P40, float16 is the slower
        return (
            torch.float16 if torch.cuda.get_device_capability(device) >= (7, 0) else torch.float32
        )
    in_use = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if in_use and torch.cpu._is_avx512_bf16_supported() else torch.float32


def to_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """The array as a tensor: copied to a GPU without waiting, or shared with it on the CPU."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def to_host(tensor: torch.Tensor) -> NDArray[Any]:
    """The tensor as an array, which a GPU writes straight into pinned memory."""
    if tensor.is_cuda:
        tensor = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)
    return tensor.cpu().numpy()


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, precision, enabled=precision != torch.float32)
