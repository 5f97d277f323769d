"""The studies that the benchmarks send and enhance."""

import argparse
import itertools
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import generate_uid

from cinesr.dicom.io.instance import silence_pydicom
from cinesr.phantom import Phantom
from tests.support.peers import real_images

PHANTOMS = {
    "results of 256 x 256": Phantom(11, 25, (128, 128), (96, 128)),
    "600 real-time frames": Phantom(1, 600, (128, 160), (96, 160)),
    "600 frames of 256 x 256": Phantom(1, 600, (256, 256), (192, 256)),
}
REAL_TIME_FRAME_MS = 40
_seeds = itertools.count()


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument(
        "--study",
        type=Path,
        help="one series of classic images; by default $CINE_IMAGES/validation/SCD0000401",
    )
    return options


def source_folder(study):
    return study or real_images() / "validation/SCD0000401"


def copy_study(source, folder, times=1, patient_id=None):
    """Writes `source` as a new study with `times` as many slices. Returns each slice's files."""
    silence_pydicom()
    folder.mkdir(parents=True)
    images = [pydicom.dcmread(file) for file in sorted(source_folder(source).iterdir())]
    images.sort(key=lambda image: image.InstanceNumber)
    study_uid, series_uid = generate_uid(), generate_uid()
    normal = np.cross(*np.reshape(images[0].ImageOrientationPatient, (2, 3)))
    positions = [np.array(image.ImagePositionPatient) for image in images]
    depths_mm = np.unique(np.round(np.dot(positions, normal), 2))
    stack_mm = np.ptp(depths_mm) + float(images[0].SpacingBetweenSlices)
    slices = defaultdict(list)
    for repeat in range(times):
        for number, (image, position) in enumerate(zip(images, positions, strict=True), 1):
            image.StudyInstanceUID, image.SeriesInstanceUID = study_uid, series_uid
            image.PatientID = patient_id or image.PatientID
            image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
            image.InstanceNumber = repeat * len(images) + number
            image.ImagePositionPatient = (position + repeat * stack_mm * normal).round(4).tolist()
            if "ImagesInAcquisition" in image:
                image.ImagesInAcquisition *= 1 if repeat else times
            file = folder / f"{image.InstanceNumber:05}.dcm"
            image.save_as(file)
            slices[repeat, round(position @ normal, 1)].append(file)
    return list(slices.values())


def write_phantom(phantom, folder):
    """Writes `phantom` as a new study, in real time if it is one slice. Returns its files."""
    folder.mkdir(parents=True)
    for number, image in enumerate(replace(phantom, seed=next(_seeds)).datasets()):
        if phantom.slices == 1:
            image.TriggerTime = number * REAL_TIME_FRAME_MS
        image.save_as(folder / f"{number:05}.dcm", enforce_file_format=True)
    return sorted(folder.iterdir())
