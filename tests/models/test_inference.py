from dataclasses import replace

import pytest
import torch

from cinesr.fidelity import find_inconsistency, measure_consistency
from cinesr.models.base import SrRequest
from cinesr.models.inference import load_model
from cinesr.phantom import Phantom

REQUEST = SrRequest((48, 64), (128, 128), denoise=1)
FRAMES = torch.tensor(Phantom(slices=1, phases=11, matrix=(64, 64), acquired=(48, 64)).frames(0))


@pytest.fixture(scope="module")
def exact():
    return replace(load_model(device="cpu"), precision=torch.float32)


def differs_by(model, exact):
    """The largest difference from float32 on the CPU, as a share of the brightest value."""
    sharp = model.super_resolve(FRAMES.to(model.device), REQUEST, cyclic=True).cpu()
    return (sharp - exact.super_resolve(FRAMES, REQUEST, cyclic=True)).abs().max() / FRAMES.max()


def test_the_batch_size_does_not_change_the_result(exact):
    assert differs_by(replace(exact, batch_pixels=1), exact) < 1e-5


@pytest.mark.parametrize(("precision", "limit"), [(torch.bfloat16, 0.005), (torch.float16, 0.002)])
def test_16_bits_agree_with_float32(exact, precision, limit):
    assert 0 < differs_by(replace(exact, precision=precision), exact) < limit


def test_the_network_and_the_check_neither_leave_their_device_nor_wait_for_it():
    frames = FRAMES.to("meta")  # it holds no values, and does not mix with the CPU's tensors
    sharp = load_model(device="cpu").network.to("meta").prepare(frames, REQUEST, True)(slice(1, 6))
    departures = measure_consistency(frames[1:6], sharp, REQUEST.acquired)
    assert all(each.is_meta and each.shape == (5,) for each in vars(departures).values())


def test_progress_counts_every_frame_once(exact):
    batches = []
    exact.super_resolve(FRAMES, REQUEST, True, batches.append)
    assert batches == 5 * [2] + [1]


def with_memory_for(count, exact, error=torch.OutOfMemoryError):
    model = replace(load_model(device="cpu"), precision=exact.precision)

    def run_out(module, arguments):
        if len(arguments[0]) > count:
            raise error

    model.network.register_forward_pre_hook(run_out)
    return model


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("cuFFT error: CUFFT_INTERNAL_ERROR")]
)
def test_running_out_of_memory_retries_with_smaller_batches(exact, error):
    assert differs_by(with_memory_for(1, exact, error), exact) < 1e-5


def test_after_a_shortage_has_passed_the_next_slice_has_full_batches(exact):
    model, batches = replace(exact), []

    def run_out(_module, arguments):
        if len(arguments[0]) > 1:
            raise torch.OutOfMemoryError

    with model.network.register_forward_pre_hook(run_out):
        model.super_resolve(FRAMES, REQUEST, True, batches.append)
    model.super_resolve(FRAMES, REQUEST, True, batches.append)
    assert batches == 11 * [1] + 5 * [2] + [1]


def test_no_memory_for_one_frame_is_an_error(exact):
    with pytest.raises(torch.OutOfMemoryError):
        with_memory_for(0, exact).super_resolve(FRAMES, REQUEST, cyclic=True)


@pytest.mark.cuda
def test_a_gpu_agrees_with_the_cpu_and_passes_the_fidelity_check(exact):
    model = load_model()
    assert model.device.type == "cuda"
    assert differs_by(model, exact) < 0.002
    frames = FRAMES.to(model.device)
    assert (
        find_inconsistency(frames, model.super_resolve(frames, REQUEST, True), REQUEST.acquired)
        is None
    )
