"""Finds the left ventricle where nobody has outlined it: a bright disc near the image's middle."""

import math

import numpy as np
import torch
from skimage.filters import gaussian

from cinesr.dicom.loop import CineLoop
from cinesr.evaluation.metrics.contours import Outline
from cinesr.kspace.fourier import resample

PIXEL_MM = 2.0
RADII_MM = np.arange(12.0, 44.0, 2.0)
OFF_CENTRE = 0.15
"""How far from the middle a heart usually lies, as a share of the field of view."""


def locate_ventricle(loop: CineLoop, frame: int) -> tuple[Outline, float]:
    """The circle that best fits the cavity, and how many mm of clear edge it follows."""
    size_mm = np.array(loop.grid.field_of_view_mm)
    rows, columns = (math.ceil(size / PIXEL_MM) for size in size_mm)
    image = resample(torch.tensor(loop.pixels[frame]), (rows, columns)).numpy()

    # Vectors are complex numbers here. An edge counts by its direction alone, or fat would win.
    down, across = np.gradient(gaussian(image, 0.7))
    slope = down + 1j * across
    slope /= np.abs(slope) + np.median(np.abs(slope)) + 1e-30
    shares = np.fft.fftfreq(rows)[:, None], np.fft.fftfreq(columns)
    offset = shares[0] * size_mm[0] + 1j * shares[1] * size_mm[1]
    rings = np.exp(-(((np.abs(offset) - RADII_MM[:, None, None]) / PIXEL_MM) ** 2))
    rings = rings / rings.sum((1, 2), keepdims=True) * np.exp(-1j * np.angle(offset))
    fit = np.fft.ifft2(np.fft.fft2(rings) * np.fft.fft2(slope)).real
    fit *= np.fft.fftshift(np.exp(-((np.hypot(*shares) / OFF_CENTRE) ** 2) / 2))

    ring, *pixel = np.unravel_index(fit.argmax(), fit.shape)
    centre = (np.array(pixel) + 0.5) * size_mm / (rows, columns)
    angles = np.linspace(0, 2 * np.pi, 72, endpoint=False)
    circle = centre + RADII_MM[ring] * np.stack([np.sin(angles), np.cos(angles)], 1)
    return Outline(frame, circle), float(fit.max() * 2 * np.pi * RADII_MM[ring])
