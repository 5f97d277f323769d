"""The shipped network against MONAI's BasicUNet, on every runtime that is installed.

    python -m benchmarks.network

ONNX Runtime and OpenVINO are in the `benchmark` extra. To see a processor with AVX2 alone, set
ATEN_CPU_CAPABILITY=avx2, ONEDNN_MAX_CPU_ISA=AVX2 and MKL_ENABLE_INSTRUCTIONS=AVX2; ONNX Runtime
ignores them.
"""

import importlib.util
import io
import statistics
import time
import warnings
from functools import partial

import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baseline import stock_unet
from cinesr.allocator import reuse_freed_memory
from cinesr.dicom.cine.decoding import DecodedSlice, Rescale
from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.geometry import Grid
from cinesr.dicom.io.pixel_format import PixelFormat
from cinesr.models.base import SrRequest
from cinesr.models.devices import autocast
from cinesr.models.inference import load_model
from cinesr.models.octave.context import FilteredLoop
from cinesr.phantom import Phantom
from cinesr.pipeline import enhance_stored

ACQUIRED, STORED, OUTPUT = (256, 192), (256, 256), (512, 512)
PHASES, BATCH = 20, 2
CPU = torch.device("cpu")


def seconds(run, repeats=7):
    """The median, after two runs that warm caches and compile."""
    times = []
    for _ in range(repeats + 2):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def runtimes(network, inputs, precision):
    """Yields each runtime's name and a function that runs `network` on `inputs` there."""

    def eager():
        with torch.inference_mode(), autocast(CPU, precision):
            network(*inputs)

    yield f"eager torch, {str(precision).removeprefix('torch.')}", eager

    torch._C._jit_set_autocast_mode(False)  # the trace holds the casts already
    with torch.autocast("cpu", precision, precision != torch.float32, cache_enabled=False):
        frozen = torch.jit.freeze(torch.jit.trace(network, inputs, check_trace=False))
    if precision == torch.float32:  # it converts float32 graphs alone to oneDNN's own layout
        frozen = torch.jit.optimize_for_inference(frozen)
    yield "frozen oneDNN graph", lambda: frozen(*inputs)

    if not importlib.util.find_spec("onnx"):
        return
    exported = io.BytesIO()
    torch.onnx.export(network, inputs, exported, dynamo=False)
    arrays = [each.contiguous().numpy() for each in inputs]
    if importlib.util.find_spec("onnxruntime"):
        import onnxruntime

        session = onnxruntime.InferenceSession(exported.getvalue())
        named = {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)}
        yield "ONNX Runtime, float32", lambda: session.run(None, named)
    if importlib.util.find_spec("openvino"):
        import openvino

        core = openvino.Core()
        hint = {"INFERENCE_PRECISION_HINT": "bf16" if precision == torch.bfloat16 else "f32"}
        compiled = core.compile_model(core.read_model(exported.getvalue()), "CPU", hint)
        yield "OpenVINO", lambda: compiled(arrays, share_inputs=True, share_outputs=True)


def peak_flops(precision):
    """The faster of a large matrix product and a wide convolution, which is one too."""
    square = torch.rand(2048, 2048).to(precision)
    image, kernel = (
        torch.rand(shape).to(precision, memory_format=torch.channels_last)
        for shape in [(1, 256, 64, 64), (256, 256, 3, 3)]
    )
    return max(
        2 * 2048**3 / seconds(lambda: square @ square),
        2 * 64 * 64 * kernel.numel() / seconds(lambda: functional.conv2d(image, kernel, padding=1)),
    )


def phantom_slice(acquired):
    frames = Phantom(slices=1, phases=PHASES, matrix=STORED, acquired=acquired).frames(0)
    loop = CineLoop(frames, Grid(STORED, (1.4, 1.4)), acquired, cyclic=True)
    return DecodedSlice(loop, PHASES * (Rescale(PixelFormat(16, 16, False), 1, 0),))


def row(name, each, stock):
    print(f"{name:60}{1000 * each:8.1f} ms a frame {stock / each:6.1f}x")


def compare_on_cpu(source):
    model = load_model(device="cpu")
    unet = stock_unet()
    frames = torch.rand(1, 3, *OUTPUT)
    stock = seconds(lambda: unet(frames))
    row("BasicUNet: eager torch, float32", stock, stock)
    unet = unet.to(memory_format=torch.channels_last)
    for name, run in runtimes(unet, (frames,), model.precision):
        row(f"BasicUNet, channels last: {name}", seconds(run), stock)

    loop = FilteredLoop(torch.rand(PHASES, *STORED), ACQUIRED, cyclic=True)
    inputs = (
        *loop.inputs(slice(BATCH)),
        torch.tensor([SrRequest(ACQUIRED, OUTPUT).sampling_fraction]),
    )
    times = {}
    for name, run in runtimes(model.network, inputs, model.precision):
        times[name] = seconds(run, 15)
        row(f"our network alone: {name}", times[name] / BATCH, stock)
    for count in (2, 4, 6):
        model.batch_pixels = count * OUTPUT[0] * OUTPUT[1]
        each = seconds(lambda: enhance_stored(source, model)) / PHASES
        row(f"resampling, network, check and rounding, {count} at once", each, stock)

    with FlopCounterMode(display=False) as counter:
        model.network(*inputs)
    reached, peak = (
        counter.get_total_flops() / next(iter(times.values())),
        peak_flops(model.precision),
    )
    print(f"Eager: {reached / 1e9:.0f} GFLOP/s, {reached / peak:.0%} of {peak / 1e9:.0f} measured")


def compare_on_small_scans():
    """Coarse scans are seen in several views, and the U-Net is faster on small frames."""
    model, unet = load_model(device="cpu"), stock_unet()
    frames = torch.rand(1, 3, *STORED)
    stock = seconds(lambda: unet(frames))
    for acquired in (128, 96), (85, 64), (64, 48):
        source = phantom_slice(acquired)
        each = seconds(partial(enhance_stored, source, model)) / PHASES
        row(f"in all, acquired at {acquired} and returned at {STORED}", each, stock)


def main():
    warnings.simplefilter("ignore")  # tracing warns of every shape that it fixes
    reuse_freed_memory()
    source = phantom_slice(ACQUIRED)
    print(f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}")
    with torch.no_grad():
        compare_on_cpu(source)
        compare_on_small_scans()


if __name__ == "__main__":
    main()
