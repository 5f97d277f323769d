"""Tells a second copy of an instance from a corrected one."""

from hashlib import sha256

import numpy as np

from cinesr.dicom.headers.header import Frame
from cinesr.dicom.headers.read_header import read_header
from cinesr.dicom.io.dataset import Tags
from cinesr.dicom.io.instance import Source, open_instance
from cinesr.dicom.io.pixel_data import stored_frames


def content_digest(source: Source) -> str:
    """A hash of an MR image's identity, geometry, timing and pixels, in any lossless encoding.

    Archives rewrite much else in passing, such as descriptions and issuers.
    """
    instance = open_instance(source)
    header = read_header(instance)
    facts = [
        _compared_attributes(frame, instance.frame_tags(frame.index)) for frame in header.frames
    ]
    digest = sha256(ascii((header.identity, header.frame_of_reference_uid, facts)).encode())
    if not header.unreadable_cine_image and (indices := [frame.index for frame in header.frames]):
        for pixels in stored_frames(instance, indices):
            digest.update(pixels.astype(np.dtype("<i4")).tobytes())
    return digest.hexdigest()


def _compared_attributes(frame: Frame, tags: Tags) -> tuple[object, ...]:
    grid = frame.grid
    geometry = *grid.shape, *grid.spacing_mm, *grid.origin_mm, *grid.orientation
    timing = (
        frame.trigger_ms,
        frame.acquisition_time_s,
        frame.rr_interval_ms,
        frame.temporal_position,
    )
    numbers = *geometry, tags.number("SliceThickness"), *timing
    return (
        [number and round(number, 3) + 0.0 for number in numbers],
        tags.number("RescaleSlope") or 1.0,
        tags.number("RescaleIntercept") or 0.0,
        tags.text("PhotometricInterpretation"),
    )
