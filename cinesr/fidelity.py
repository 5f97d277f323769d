"""Does a result still say what the scanner measured?

The result is taken back to the acquired band and compared with the input. Nothing restores that
band beforehand, so a faulty network cannot hide. Detail beyond the band was never measured: only
its energy can be bounded, and plausible invention cannot be told from truth.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cinesr.kspace.fourier import Shape, frequencies

CORE = 0.75
"""The share of the band that is compared. Beyond it, undoing a scanner's filter is right."""
PATCH = 4
"""The side, in samples of the core, of the patches over which noise and contrast are judged."""
FLOOR = 4e-3
"""A change too small to see, as a share of the brightest value: one step of 8 bits."""


@dataclass(frozen=True)
class Departures:
    """How far each frame departs from its input, each measure as a (frames,) tensor."""

    shift: Tensor
    """In output pixels."""
    overall: Tensor
    """The change in the core of the band, over what the noise and edges of the frame explain."""
    local: Tensor
    """The largest change at any place, over what the noise and contrast there explain."""
    added: Tensor
    """The amplitude added beyond the band, over what the detail inside it explains."""


# The allowances below are set from real cines; `benchmarks/fidelity.py` shows their margins.
LIMITS = {
    "shift": (0.5, "is shifted by {:.1f} pixels"),
    "overall": (1, "differs from the measured image by {:.1f} times what its noise explains"),
    "local": (1, "differs in one place by {:.1f} times what noise and contrast there explain"),
    "added": (1, "gained {:.1f} times the unmeasured detail that its measured detail explains"),
}


def find_departure(frames: Tensor, sharp: Tensor, acquired: Shape) -> str | None:
    """What is wrong with `sharp` as a result for `frames`, both (count, rows, columns)."""
    departures = measure_departures(frames, sharp, acquired)
    if not departures.added.isfinite().all():  # one such pixel spoils its frame's whole spectrum
        return "it holds a value that is not finite"
    for name, (limit, words) in LIMITS.items():
        worst, frame = getattr(departures, name).max(0)
        if not worst <= limit:
            return f"frame {int(frame) + 1} {words.format(float(worst))}"
    return None


def measure_departures(frames: Tensor, sharp: Tensor, acquired: Shape) -> Departures:
    peak = frames.abs().max().clamp(min=1e-30)
    measured, beyond_before = _split(frames, acquired, peak)
    returned, beyond_after = _split(sharp, acquired, peak)

    down = frequencies(measured.shape[1], frames.device)[:, None]
    across = torch.arange(measured.shape[2], device=frames.device)
    radius = torch.hypot(down / (acquired[0] / 2), across / (acquired[1] / 2))
    # What is still strong at the band's edge, such as a point, may well go on beyond it.
    explained = _energy(measured * (0.35 * (radius > 0.25) + 1.5 * (radius > CORE)))
    added = (beyond_after - beyond_before).clamp(min=0) / (explained + FLOOR**2 / 4)

    # A smooth window, because a sharp one would ring, and spread a change to quiet places.
    window = (radius / CORE).clamp(max=1).mul(math.pi / 2).cos()
    measured, difference = measured * window, (returned - measured) * window
    image, change = (_to_image(each, acquired) for each in (measured, difference))
    contrast = _contrast(image)
    noise = _noise(image, contrast)
    allowed = 12 * noise + 0.15 * contrast + 2 * FLOOR
    return Departures(
        shift=_shift(measured, difference, down / sharp.shape[1], across / sharp.shape[2]),
        overall=_rms(change) / _rms(2 * noise + 0.03 * contrast + FLOOR / 2),
        local=(_patch_max(change.abs()) / allowed).amax((1, 2)),
        added=added.sqrt(),
    )


def _split(images: Tensor, acquired: Shape, peak: Tensor) -> tuple[Tensor, Tensor]:
    """The acquired band's half-spectrum about the image's centre, and the energy beyond it."""
    rows, columns = images.shape[1:]
    down = frequencies((acquired[0] - 1) | 1, images.device)  # no lone Nyquist line
    across = torch.arange((acquired[1] + 1) // 2, device=images.device)
    ramp = torch.exp(-1j * math.pi * (down[:, None] / rows + across / columns))
    bands, beyond = [], []
    for batch in images.split(4):  # so that the spectra stay in the cache
        spectrum = torch.fft.rfft2(batch / peak, norm="forward")
        bands.append(spectrum[:, down, : len(across)] * ramp)
        spectrum[:, down, : len(across)] = 0
        beyond.append(_energy(spectrum))
    return torch.cat(bands), torch.cat(beyond)


def _energy(spectrum: Tensor) -> Tensor:
    """Of each half-spectrum, about its image's mean square."""
    return 2 * torch.linalg.vector_norm(torch.view_as_real(spectrum), dim=(1, 2, 3)) ** 2  # type: ignore[no-any-return]


def _to_image(spectrum: Tensor, acquired: Shape) -> Tensor:
    """The core of a band, on the coarsest grid of whole patches that holds it."""
    rows, columns = (PATCH * math.ceil(CORE * size / PATCH) for size in acquired)
    down = frequencies(min(rows, spectrum.shape[1]), spectrum.device)
    core = spectrum.new_zeros(len(spectrum), rows, min(columns // 2 + 1, spectrum.shape[2]))
    core[:, down] = spectrum[:, down, : core.shape[2]]
    return torch.fft.irfft2(core, (rows, columns), norm="forward")  # type: ignore[no-any-return]


def _noise(images: Tensor, contrast: Tensor) -> Tensor:
    """The noise in each patch: how much frames differ from their flanks when the heart rests.

    Frames that are copies of one another hide their noise. Then the flattest patches show it.
    """
    unrest = (images.roll(1, 0) - 2 * images + images.roll(-1, 0)).square() / 6
    patches = functional.avg_pool2d(unrest, PATCH)
    around = functional.avg_pool2d(patches, 3, 1, 1, count_include_pad=False)
    resting = around.kthvalue(len(images) // 4 + 1, 0, keepdim=True).values.sqrt()
    usual = resting.quantile(0.75)
    flattest = contrast[0].quantile(0.1) / 5
    # What never rests is not noise.
    return torch.where(usual < 1e-6, flattest, resting.clamp(max=1.5 * usual))


def _contrast(images: Tensor) -> Tensor:
    """The range of values in and around each patch."""
    extremes = torch.stack([_patch_max(images), _patch_max(-images)], 1)
    return functional.max_pool2d(functional.pad(extremes, (1, 1, 1, 1), "circular"), 3, 1).sum(1)


def _shift(measured: Tensor, difference: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """The shift that best explains `difference`, given each bin's cycles an output pixel."""
    slopes = 2 * math.pi * torch.stack(torch.broadcast_tensors(down, across)).flatten(1)
    power = (measured * measured.conj()).real.flatten(1)
    turned = (measured.conj() * difference).imag.flatten(1)
    # The floor keeps an image with no edges, where any shift fits, from seeming shifted.
    weights = power @ slopes.square().T + (FLOOR / 40) ** 2
    return (turned @ slopes.T / weights).square().sum(1).sqrt()


def _patch_max(images: Tensor) -> Tensor:
    rows = torch.unflatten(images, 1, (-1, PATCH)).amax(2)
    return torch.unflatten(rows, 2, (-1, PATCH)).amax(3)


def _rms(images: Tensor) -> Tensor:
    return images.square().mean((1, 2)).sqrt()
