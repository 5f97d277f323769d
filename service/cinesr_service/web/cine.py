"""A slice and its SR counterpart, in the form that the player draws."""

import json
from collections.abc import Iterator

import numpy as np
from fastapi.responses import StreamingResponse

from cinesr.dicom.pixels import Signal
from cinesr.node.errors import JobError
from cinesr.node.tasks.slice_files import SliceView
from cinesr.preview import SEARCHED, display_window, heart_box, zoomed

STRIP_PIXELS = 1 << 18  # sent at once, so that a large frame is not held in several copies


def cine_response(slice_: SliceView) -> StreamingResponse:
    """Streams, for each phase, the original enlarged to the SR grid and then the SR frame.

    Pixels are little-endian uint16; the X-Cine header gives the shape, and `low` and `step`,
    with which a pixel is worth `low + step * pixel` in the source's units.
    """
    original, sr = slice_.source, slice_.result
    if sr is None:
        raise JobError("This slice has no result to show.")
    frames, (rows, columns) = len(sr), sr[0].shape
    window_frame, thumbnails, extremes = original[0].copy(), [], []
    for before, after in zip(original, sr, strict=True):
        thumbnails.append(zoomed(before, SEARCHED))
        extremes += [before.min(), before.max(), after.min(), after.max()]
    low = float(min(extremes))
    step = (float(max(extremes)) - low) / 0xFFFF or 1.0
    box = heart_box(slice_.grid, thumbnails)
    black, white = display_window(window_frame, box)
    layout = {"frames": frames, "rows": rows, "columns": columns, "low": low, "step": step}
    view = {"black": black, "white": white, "heart": box.tolist()}

    def strips(frame: Signal) -> Iterator[bytes]:
        for strip in np.array_split(frame, frame.size // STRIP_PIXELS or 1):
            yield ((strip - low) / step).round().clip(0, 0xFFFF).astype("<u2").tobytes()

    def phases() -> Iterator[bytes]:
        for place in range(frames):
            yield from strips(zoomed(original[place], (rows, columns)))
            yield from strips(sr[place])

    headers = {"X-Cine": json.dumps(layout | view)}
    return StreamingResponse(phases(), headers=headers, media_type="application/octet-stream")
