"""The study that the round-trip benchmarks send."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import generate_uid

from cinesr.dicom.instance import silence_pydicom
from tests.peers import real_images


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument(
        "--study",
        type=Path,
        help="one series of classic images; by default $CINE_IMAGES/validation/SCD0000401",
    )
    return options


def copy_study(source, folder, times=1, patient_id=None):
    """Writes `source` as a new study with `times` as many slices. Returns each slice's files."""
    silence_pydicom()
    folder.mkdir(parents=True)
    source = source or real_images() / "validation/SCD0000401"
    images = [pydicom.dcmread(file) for file in sorted(source.iterdir())]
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
