"""A slice and its SR counterpart, in the form that the player draws."""

import json
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from fastapi.responses import StreamingResponse

from cinesr.arrays import Signal
from cinesr.node.errors import JobError
from cinesr.node.tasks.slice_files import SliceView
from cinesr.preview import HEART_SEARCH_MATRIX, display_window, heart_box, zoomed

STRIP_PIXELS = 1 << 19  # sent at once, so that a large frame is not held in several copies


def cine_response(slice_: SliceView, first: int, *, framing: bool) -> StreamingResponse:
    """Streams each phase as it is read, from `first` and round the loop, so that it shows at once.

    A phase is two little-endian doubles, `low` and `step`, then the original and the SR frame, each
    on its own grid, as uint16. A pixel is worth `low + step * pixel` in the source's units. The
    X-Cine header gives the shapes and, with `framing`, where the heart is and a window for it.
    """
    original, sr = slice_.source, slice_.result
    if sr is None:
        raise JobError("This slice has no result to show.")
    frames, first = len(sr), first % len(sr)
    layout: dict[str, Any] = {
        "frames": frames,
        "first": first,
        "original": slice_.grid.shape,
        "sr": sr[first].shape,
        "field_mm": slice_.grid.field_of_view_mm,
        "file_window": slice_.window(),
    }
    if framing:
        box = heart_box(slice_.grid, [zoomed(frame, HEART_SEARCH_MATRIX) for frame in original])
        black, white = display_window(original[first], box)
        layout |= {"heart": box.tolist(), "heart_window": [(black + white) / 2, white - black]}

    def phases() -> Iterator[bytes]:
        for phase in (*range(first, frames), *range(first)):
            yield from _phase(original[phase], sr[phase])

    headers = {"X-Cine": json.dumps(layout)}
    return StreamingResponse(phases(), headers=headers, media_type="application/octet-stream")


def _phase(*frames: Signal) -> Iterator[bytes]:
    low = float(min(frame.min() for frame in frames))
    step = (float(max(frame.max() for frame in frames)) - low) / 0xFFFF or 1.0
    start = struct.pack("<2d", low, step)
    for frame in frames:
        for strip in np.array_split(frame, frame.size // STRIP_PIXELS or 1):
            yield start + ((strip - low) / step).round().clip(0, 0xFFFF).astype("<u2").tobytes()
            start = b""
