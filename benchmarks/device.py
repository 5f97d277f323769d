"""A device's speed on a usual slice, from host to host, against this machine's CPU.

python -m benchmarks.device cuda
"""

import statistics
import sys
import timeit

import torch

from cinesr.allocator import reuse_freed_memory
from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.geometry import Grid
from cinesr.errors import CinesrError
from cinesr.models.inference import load_model
from cinesr.phantom import Phantom
from cinesr.pipeline import enhance_slice
from cinesr.self_test import run_self_test

PHANTOM = Phantom(slices=1, phases=20, matrix=(256, 256), acquired=(256, 192))


def frame_ms(loop, device):
    """The median of three runs, after one that warms up. It includes the fidelity check."""
    model = load_model(device=device)
    times = timeit.repeat(lambda: enhance_slice(loop, model), number=1, repeat=4)
    return 1000 * statistics.median(times[1:]) / len(loop.pixels)


def main(device="auto"):
    reuse_freed_memory()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    print(proof := run_self_test(device))
    loop = CineLoop(PHANTOM.frames(), Grid(PHANTOM.matrix, (1.4, 1.4)), PHANTOM.acquired, True)
    times = {name: frame_ms(loop, name) for name in sorted({"cpu", str(proof.device)})}
    for name, each in times.items():
        print(f"{name:8}{each:8.2f} ms a frame of 512 x 512 {times['cpu'] / each:6.1f}x")
    if proof.device.type == "cuda":
        print(f"Peak GPU memory: {torch.cuda.max_memory_reserved(proof.device) / 1e6:.0f} MB")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except CinesrError as error:
        sys.exit(str(error))
