"""The do-it-yourself pipeline: Orthanc receives, a stock U-Net runs on each frame, DCMTK sends.

It is charged for those three steps alone: no quiet period, no start-up and no glue between them.
"""

import time
from contextlib import contextmanager

import numpy as np
import pydicom
import torch
from monai.networks.nets import BasicUNet
from pydicom.uid import generate_uid

from tests.peers import Orthanc, dcmtk


def stock_unet():
    return BasicUNet(spatial_dims=2, in_channels=3, out_channels=1).eval()


def run_baseline(files, shape, folder):
    """Returns the seconds of each step for `files`, whose results are images of `shape`."""
    seconds = {}

    @contextmanager
    def timed(step):
        start = time.perf_counter()
        yield
        seconds[step] = time.perf_counter() - start

    results = _stand_in_results(files, shape, folder / "results")
    network = stock_unet()
    frames = torch.rand(1, 3, *shape)
    with Orthanc(folder / "inbox") as inbox, Orthanc(folder / "pacs") as pacs:
        with timed("receive"):
            dcmtk.storescu(inbox, *files)
        with torch.inference_mode():
            network(frames)  # warm, as the node's worker is
            with timed("U-Net"):
                for _ in files:
                    network(frames)
        with timed("send"):
            dcmtk.storescu(pacs, results)
        assert pacs.count() == len(files)
    return seconds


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
