"""The do-it-yourself pipeline: Orthanc receives, a stock U-Net runs on each frame, DCMTK sends.

It is charged for those three steps alone: no quiet period, no start-up and no glue between them.
OpenVINO and its quantiser, NNCF, are in the `benchmark` extra.
"""

import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
import torch
from monai.networks.nets import BasicUNet
from pydicom.uid import generate_uid

from cinesr.models.devices import fast_precision
from tests.support.peers import Orthanc, dcmtk

sys.modules["openvino_telemetry"] = None  # or importing OpenVINO or NNCF reports to their maker


def stock_unet():
    return BasicUNet(spatial_dims=2, in_channels=3, out_channels=1).eval()


class Baseline:
    """For results of `shape`, with the U-Net on each of `runtimes`: tuned, int8 or stock."""

    def __init__(self, shape, runtimes):
        self._shape = shape
        frames = torch.rand(1, 3, *shape)
        self._unets = {
            name: _eager(frames) if name == "stock" else _on_openvino(frames, name == "int8")
            for name in runtimes
        }

    def run(self, files):
        """The seconds of the whole pipeline on each runtime, and the seconds of its steps."""
        with (
            tempfile.TemporaryDirectory() as folder,
            Orthanc(Path(folder, "inbox")) as inbox,
            Orthanc(Path(folder, "pacs")) as pacs,
        ):
            results = _stand_in_results(files, self._shape, Path(folder, "results"))
            receive = _seconds(dcmtk.storescu, inbox, *files)
            unets = {name: _seconds(unet, len(files)) for name, unet in self._unets.items()}
            send = _seconds(dcmtk.storescu, pacs, results)
            assert pacs.count() == len(files)
        totals = {name: receive + seconds + send for name, seconds in unets.items()}
        steps = {f"U-Net, {name}": seconds for name, seconds in unets.items()}
        return totals, {"receive": receive, **steps, "send": send}


def _seconds(step, *arguments):
    start = time.perf_counter()
    step(*arguments)
    return time.perf_counter() - start


def _eager(frames):
    network = stock_unet()

    @torch.inference_mode()
    def run(count):
        for _ in range(count):
            network(frames)

    run(1)  # warm, as the node's worker is
    return run


def _on_openvino(frames, quantised):
    """With the faster of its two hints: a frame on every core, or all cores on each frame."""
    import openvino

    with warnings.catch_warnings(action="ignore"):  # tracing warns of every shape that it fixes
        example = frames[..., :32, :32]
        model = openvino.convert_model(stock_unet(), example_input=example, input=frames.shape)
    if quantised:
        import nncf

        model = nncf.quantize(model, nncf.Dataset([frames.numpy()]), subset_size=1)
    core = openvino.Core()
    # OpenVINO lists bfloat16 among its capabilities even when it is limited to AVX2.
    has_bf16 = fast_precision(torch.device("cpu")) == torch.bfloat16

    def run(queue, count):
        for _ in range(count):
            queue.start_async(frames.numpy(), share_inputs=True)
        queue.wait_all()

    runs = []
    for hint in "THROUGHPUT", "LATENCY":
        config = {
            "PERFORMANCE_HINT": hint,
            "INFERENCE_PRECISION_HINT": "bf16" if has_bf16 else "f32",
        }
        queue = openvino.AsyncInferQueue(core.compile_model(model, "CPU", config))
        run(queue, len(queue))
        runs.append(partial(run, queue))
    return min(runs, key=lambda run: _seconds(run, 4 * torch.get_num_threads()))


def _stand_in_results(files, shape, folder):
    folder.mkdir(parents=True)
    series_uid = generate_uid()
    for file in files:
        image = pydicom.dcmread(file)
        image.PixelData = np.resize(image.pixel_array, shape).tobytes()
        image.Rows, image.Columns = shape
        image.SeriesInstanceUID = series_uid
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        image.save_as(folder / file.name)
    return folder
