"""Lays a stack's images out in series and in space, as a scanner would."""

import numpy as np
from pydicom.uid import generate_uid

from tests.support.variants import changed

STEEP = [0.8, 0.6, 0, -0.58, 0.773, -0.257]  # 48 degrees off the usual short axis


def a_series_a_slice(images):
    """As Siemens does, with series numbers from 1. The images are changed in place."""
    numbers = {}
    for image in images:
        number = numbers.setdefault(tuple(image.ImagePositionPatient), len(numbers) + 1)
        image.SeriesInstanceUID = generate_uid(entropy_srcs=[image.SeriesInstanceUID, str(number)])
        image.SeriesNumber = number
    return images


def steep(stack):
    """Makes a stack, given as a list for each slice, unnamed and in an unusual plane."""
    for n, images in enumerate(stack):
        position = (10 * n * np.cross(STEEP[:3], STEEP[3:])).round(4).tolist()
        changed(images, ImageOrientationPatient=STEEP, ImagePositionPatient=position)
        changed(images, SeriesDescription="", ProtocolName="")
    return stack
