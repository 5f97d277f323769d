"""Lays a stack's images out in series, as a vendor would."""

from pydicom.uid import generate_uid


def a_series_a_slice(images):
    """As Siemens does, with series numbers from 1. The images are changed in place."""
    numbers = {}
    for image in images:
        number = numbers.setdefault(tuple(image.ImagePositionPatient), len(numbers) + 1)
        image.SeriesInstanceUID = generate_uid(entropy_srcs=[image.SeriesInstanceUID, str(number)])
        image.SeriesNumber = number
    return images
