"""Does a result still say what the scanner measured?

The result is taken back to the acquired band and compared with the input. Nothing restores that
band beforehand, so a faulty network cannot hide. Detail beyond the band was never measured: only
its energy can be bounded, and plausible invention cannot be told from truth.

What a result lacks must look like noise: it follows neither the image's edges nor its motion, and
holds no spot. The noise is measured here, not taken from the network.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cinesr.kspace.fourier import Shape, frequencies
from cinesr.morphology import blanked_region, opening

CORE_BAND = 0.75
"""The share of the band that is compared. Beyond it, undoing a scanner's filter is right."""
PATCH = 4
"""The side, in samples of the core, of the patches over which noise and contrast are judged."""
VISIBLE_CHANGE = 4e-3
"""A change too small to see, as a share of the brightest value: one step of 8 bits."""


@dataclass(frozen=True)
class DataConsistency:
    """How far each frame departs from its input, each measure as a (frames,) tensor."""

    shift: Tensor
    """In output pixels."""
    overall: Tensor
    """The change in the core of the band, over what the noise and edges of the frame explain."""
    local: Tensor
    """The largest change at any place, over what the noise and contrast there explain."""
    added: Tensor
    """The amplitude added beyond the band, over what the detail inside it explains."""
    motion: Tensor
    """The share that is lost of how the frame differs from its flanks, where that is no noise."""
    edges: Tensor
    """The share that is lost of the frame's fine contrast, where that is no noise."""
    erased: Tensor
    """The most that is lost of anything that stands out, over what the noise there explains."""


# The allowances below are set from real cines; `benchmarks/fidelity.py` shows their margins.
LIMITS = {
    "shift": (0.5, "is shifted by {:.1f} pixels"),
    "overall": (1, "differs from the measured image by {:.1f} times what its noise explains"),
    "local": (1, "differs in one place by {:.1f} times what noise and contrast there explain"),
    "added": (1, "gained {:.1f} times the unmeasured detail that its measured detail explains"),
    "motion": (0.35, "lost {:.0%} of its motion, as if blurred with its neighbours"),
    "edges": (0.15, "lost {:.0%} of the contrast of its edges"),
    "erased": (1, "lost a structure that is {:.1f} times what the noise there explains"),
}


def find_inconsistency(
    frames: Tensor, sharp: Tensor, acquired: Shape, radial: bool = False, first: int = 0
) -> str | None:
    """What is wrong with `sharp` as a result for `frames`, both (count, rows, columns).

    `first` is the index in their loop at which they begin.
    """
    consistency = measure_consistency(frames, sharp, acquired)
    if not consistency.added.isfinite().all():  # one such pixel spoils its frame's whole spectrum
        return "it holds a value that is not finite"
    for name, (limit, words) in LIMITS.items():
        if radial and name == "motion":
            continue  # streaks differ from frame to frame, and are rightly taken out
        worst, frame = getattr(consistency, name).max(0)
        if not worst <= limit:
            return f"frame {first + int(frame) + 1} {words.format(float(worst))}"
    return None


def measure_consistency(frames: Tensor, sharp: Tensor, acquired: Shape) -> DataConsistency:
    peak = frames.abs().max().clamp(min=1e-30)
    measured, beyond_before = _split(frames, acquired, peak)
    returned, beyond_after = _split(sharp, acquired, peak)

    down = frequencies(measured.shape[1], frames.device)[:, None]
    across = torch.arange(measured.shape[2], device=frames.device)
    radius = torch.hypot(down / (acquired[0] / 2), across / (acquired[1] / 2))
    # What is still strong at the band's edge, such as a point, may well go on beyond it.
    explained = _energy(measured * (0.35 * (radius > 0.25) + 1.5 * (radius > CORE_BAND)))
    added = (beyond_after - beyond_before).clamp(min=0) / (explained + VISIBLE_CHANGE**2 / 4)

    # A smooth window, because a sharp one would ring, and spread a change to quiet places.
    window = (radius / CORE_BAND).clamp(max=1).mul(math.pi / 2).cos()
    measured, difference = measured * window, (returned - measured) * window
    image, change = (_to_image(each, acquired) for each in (measured, difference))
    contrast = _contrast(image)
    curvature = image - (image.roll(1, 0) + image.roll(-1, 0)) / 2
    noise = _noise(image, curvature, contrast)
    change = _without_rician_floor(change, image, noise)
    detail, prominence = image - _local_mean(image, 1), image - _local_mean(image, 3)
    lost = (-change * prominence.sign()).minimum(prominence.abs())
    lost = _patch_max(2 * lost - prominence.abs())  # less what stays, which sharpening reshapes
    lost *= _is_away_from_blank(frames, lost.shape[1:])
    grain = _local_mean(_patch_mean(change.square().mean(0, True)), 1).sqrt().minimum(noise)
    allowed = 9 * noise + 0.15 * contrast + 3 * VISIBLE_CHANGE
    return DataConsistency(
        shift=_shift(measured, difference, down / sharp.shape[1], across / sharp.shape[2]),
        overall=_rms(change) / _rms(1.8 * noise + 0.03 * contrast + VISIBLE_CHANGE / 2),
        local=(_patch_max(change.abs()) / allowed).amax((1, 2)),
        added=added.sqrt(),
        motion=_lost_share(curvature, change, 2.5 * noise),
        edges=_lost_share(detail, change, 3 * noise),
        erased=(lost / (7 * grain + 0.09 * contrast + VISIBLE_CHANGE)).amax((1, 2)),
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
    """The energy of each half-spectrum: about its image's mean square."""
    return 2 * torch.linalg.vector_norm(torch.view_as_real(spectrum), dim=(1, 2, 3)) ** 2  # type: ignore[no-any-return]


def _to_image(spectrum: Tensor, acquired: Shape) -> Tensor:
    """The core of a band, on the coarsest grid of whole patches that holds it."""
    rows, columns = (PATCH * math.ceil(CORE_BAND * size / PATCH) for size in acquired)
    down = frequencies(min(rows, spectrum.shape[1]), spectrum.device)
    core = spectrum.new_zeros(len(spectrum), rows, min(columns // 2 + 1, spectrum.shape[2]))
    core[:, down] = spectrum[:, down, : core.shape[2]]
    return torch.fft.irfft2(core, (rows, columns), norm="forward")  # type: ignore[no-any-return]


def _noise(images: Tensor, curvature: Tensor, contrast: Tensor) -> Tensor:
    """The noise's standard deviation in each patch, from the frames in which the heart rests.

    Frames that are copies of one another hide their noise. Then the flattest patches show it.
    """
    motion_and_noise = _local_mean(_patch_mean(curvature.square()), 1) / 1.5
    resting = motion_and_noise.kthvalue(len(images) // 4 + 1, 0, keepdim=True).values.sqrt()
    # Neighbouring frames share noise, which their difference hides. Still patches tell how much.
    spread = _local_mean(_patch_mean((images - images.mean(0)).square().mean(0, True)), 1).sqrt()
    ratios = (spread / resting).where(resting > 1e-6, math.nan)
    sharing = ratios.nanquantile(0.2).nan_to_num(1).clamp(1, 6)
    # What never rests is not noise, which changes slowly across an image.
    measured = sharing * resting.minimum(1.6 * opening(resting, 9))
    return measured.where(resting.quantile(0.75) >= 1e-6, contrast[0].quantile(0.1) / 3)


def _without_rician_floor(change: Tensor, images: Tensor, noise: Tensor) -> Tensor:
    """The change, less the darkening that is right where noise had lifted a magnitude image."""
    deviation = 3.5 * functional.interpolate(noise[None], scale_factor=PATCH)[0]  # of a whole pixel
    floor = deviation.square() / (images.abs().maximum(deviation) + 1e-12)
    return change - _local_mean(change.mean(0, True), 1).clamp(max=0).maximum(-floor)


def _lost_share(pattern: Tensor, change: Tensor, noise: Tensor) -> Tensor:
    """How much of `pattern` the `change` takes away, in the patches where it outweighs `noise`."""
    power, overlap = _patch_mean(pattern.square()), _patch_mean(pattern * change)
    least = (noise + VISIBLE_CHANGE / 2).square()
    is_clear = power > least
    # A few patches, which noise alone could lift so far, count for little.
    prior = 24 * least.mean()
    return -(overlap * is_clear).sum((1, 2)) / ((power * is_clear).sum((1, 2)) + prior)


def _is_away_from_blank(frames: Tensor, patches: tuple[int, ...]) -> Tensor:
    """Whether each patch is clear of a blanked border.

    The edge of a border that the scanner blanked is no structure to keep.
    """
    blank = blanked_region(frames)[None]
    return _local_mean(functional.adaptive_avg_pool2d(blank, (patches[0], patches[1])), 1) == 0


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
    weights = power @ slopes.square().T + (VISIBLE_CHANGE / 40) ** 2
    return (turned @ slopes.T / weights).square().sum(1).sqrt()


def _patch_max(images: Tensor) -> Tensor:
    rows = torch.unflatten(images, 1, (-1, PATCH)).amax(2)
    return torch.unflatten(rows, 2, (-1, PATCH)).amax(3)


def _patch_mean(images: Tensor) -> Tensor:
    return functional.avg_pool2d(images, PATCH)


def _local_mean(images: Tensor, reach: int) -> Tensor:
    """The mean within `reach` samples of each sample, round the field of view."""
    for axis in (1, 2):
        shifts = range(-reach, reach + 1)
        images = sum((images.roll(shift, axis) for shift in shifts), images.new_zeros(())) / len(
            shifts
        )
    return images


def _rms(images: Tensor) -> Tensor:
    return images.square().mean((1, 2)).sqrt()
