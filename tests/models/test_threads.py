import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cinesr.models.base import SrRequest
from cinesr.models.inference import load_model
from cinesr.models.threads import map_batches
from cinesr.phantom import Phantom

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def restore_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(("threads", "at_once", "each"), [(2, 2, 1), (3, 3, 1), (12, 4, 3)])
def test_batches_run_at_once_and_share_the_threads_that_torch_may_use(threads, at_once, each):
    torch.set_num_threads(threads)
    together = threading.Barrier(at_once)

    def meet(number):
        together.wait(60)
        return number, torch.get_num_threads()

    assert list(map_batches(CPU, meet, range(12))) == [(number, each) for number in range(12)]
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == threads


def test_threads_change_only_rounding_and_their_order_changes_nothing():
    frames = torch.tensor(Phantom(phases=9, matrix=(64, 64), acquired=(48, 64)).frames(0))
    torch.set_num_threads(1)
    model, request = load_model(device="cpu"), SrRequest((48, 64), (128, 128), denoise=1)
    model.precision = torch.float32
    alone = model.super_resolve(frames, request, cyclic=True)
    torch.set_num_threads(2)
    first, *later = (model.super_resolve(frames, request, cyclic=True) for _ in range(4))
    assert (first - alone).abs().max() < 1e-4 * frames.max()
    assert all(torch.equal(first, each) for each in later)


def test_a_caller_that_gives_up_leaves_no_batches_waiting():
    torch.set_num_threads(2)
    begun, given_up = [], threading.Event()

    def run(number):
        begun.append(number)
        return number and given_up.wait(60)

    for _ in map_batches(CPU, run, range(50)):
        break
    given_up.set()
    list(map_batches(CPU, str, range(2)))  # which queue behind whatever is left
    assert max(begun) <= 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_gets_threads_of_its_own():
    torch.set_num_threads(2)

    def work():
        assert list(map_batches(CPU, str, range(3))) == ["0", "1", "2"]

    work()
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
