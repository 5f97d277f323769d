"""Where a network runs, and in which precision."""

import re

import torch

from cinesr.errors import ModelError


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


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, precision, enabled=precision != torch.float32)
