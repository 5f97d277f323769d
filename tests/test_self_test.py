"""A GPU's faults are raised here in the words of PyTorch and CUDA, at the calls that raise them."""

import pytest
import torch

from cinesr import self_test
from cinesr.errors import ModelError
from cinesr.models.devices import fast_precision, raising_out_of_memory
from cinesr.self_test import run_self_test

TOO_OLD = (
    "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU "
    "driver by downloading and installing a new version"
)


def raising(message):
    def call(*_arguments, **_options):
        raise RuntimeError(message)

    return call


@pytest.fixture
def listed_card(monkeypatch):
    """NVML lists a card, and CUDA cannot start."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", raising(TOO_OLD))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_sound_device_passes(device):
    proof = run_self_test(device)
    assert (proof.device.type, proof.unused_gpu) == (device, None)
    assert proof.difference < 0.01


@pytest.mark.usefixtures("listed_card")
def test_a_gpu_that_was_asked_for_and_cannot_start_is_an_error_with_its_cause():
    with pytest.raises(ModelError, match=r"cuda:0 cannot be used: .*too old.*driver 580"):
        run_self_test("cuda:0")


@pytest.mark.usefixtures("listed_card")
def test_auto_takes_the_cpu_and_says_why():
    proof = run_self_test("auto")
    assert proof.device.type == "cpu"
    assert "too old" in proof.unused_gpu


def spoil_the_first_model(monkeypatch, hook):
    """The first is the one on the device; the second is the CPU's reference."""
    load_model, hooks = self_test.load_model, [hook]

    def load(**options):
        model = load_model(**options)
        if hooks:
            layers = (each for each in model.network.modules() if not list(each.children()))
            for layer in layers:
                layer.register_forward_hook(hook)
            hooks.clear()
        return model

    monkeypatch.setattr(self_test, "load_model", load)


def test_a_card_that_this_build_has_no_code_for_is_named(monkeypatch):
    message = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel"
    spoil_the_first_model(monkeypatch, raising(message))
    with pytest.raises(ModelError, match=r"on the device\. .*V100.*CUDA 12\.6 build\.$"):
        run_self_test("cpu")


@pytest.mark.parametrize("fault", [1.0, float("nan")])
def test_a_device_that_computes_wrongly_is_refused(monkeypatch, fault):
    spoil_the_first_model(monkeypatch, lambda _layer, _inputs, output: output + fault)
    with pytest.raises(ModelError, match="computes wrong results"):
        run_self_test("cpu")


@pytest.mark.parametrize(("capability", "bits"), [((6, 1), 32), ((7, 0), 16), ((9, 0), 16)])
def test_a_card_uses_float16_only_where_that_is_fast(monkeypatch, capability, bits):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert fast_precision(torch.device("cuda")) == getattr(torch, f"float{bits}")


@pytest.mark.parametrize(
    "allocate",
    [
        raising("cuFFT error: CUFFT_INTERNAL_ERROR"),
        raising("cuFFT error: CUFFT_ALLOC_FAILED"),
        raising("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        raising("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        raising("CUDA error: out of memory"),
        lambda: torch.empty(1 << 60, dtype=torch.uint8),
        lambda: bytearray(1 << 60),
    ],
)
def test_every_librarys_shortage_is_one_error(allocate):
    with pytest.raises(torch.OutOfMemoryError), raising_out_of_memory():
        allocate()


def test_another_fault_is_no_shortage():
    with pytest.raises(RuntimeError) as caught, raising_out_of_memory():
        raising("CUDA error: an illegal memory access was encountered")()
    assert not isinstance(caught.value, torch.OutOfMemoryError)
