"""A slice and its SR counterpart, in the form that the player draws."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from fastapi.responses import StreamingResponse
from numpy.typing import NDArray

from cinesr.dicom.loop import CineLoop
from cinesr.node.errors import JobError
from cinesr.preview import display_window, heart_box, zoomed


def cine_response(
    original: CineLoop, sr: Sequence[NDArray[np.float32]] | None
) -> StreamingResponse:
    """Streams, for each phase, the original enlarged to the SR grid and then the SR frame.

    Pixels are little-endian uint16; the X-Cine header gives the shape, and `low` and `step`,
    with which a pixel is worth `low + step * pixel` in the source's units.
    """
    if sr is None:
        raise JobError("This slice has no result to show.")
    frames, (rows, columns) = len(sr), sr[0].shape
    extremes = np.array([(frame.min(), frame.max()) for frame in chain(original.pixels, sr)])
    low = float(extremes.min())
    step = float(extremes.max() - low) / 0xFFFF or 1.0
    box = heart_box(original)
    black, white = display_window(original, box)
    layout = {"frames": frames, "rows": rows, "columns": columns, "low": low, "step": step}
    view = {"black": black, "white": white, "heart": box.tolist()}

    def phases() -> Iterator[bytes]:
        for before, after in zip(original.pixels, sr, strict=True):
            for frame in zoomed(before, (rows, columns)), after:
                yield ((frame - low) / step).round().clip(0, 0xFFFF).astype("<u2").tobytes()

    headers = {"X-Cine": json.dumps(layout | view)}
    return StreamingResponse(phases(), headers=headers, media_type="application/octet-stream")
