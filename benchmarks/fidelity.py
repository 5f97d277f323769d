"""How near real cines come to the fidelity check's limits.

python -m benchmarks.fidelity FOLDER
"""

import sys
from pathlib import Path

import torch

from cinesr.dicom.io.instance import silence_pydicom
from cinesr.fidelity import LIMITS, measure_consistency
from cinesr.folders import read_loops
from cinesr.models.inference import load_model
from cinesr.pipeline import enhance_slice


def main():
    silence_pydicom()
    model, held, found = load_model(), [], []
    for each in read_loops(Path(sys.argv[1]), all_views=True):
        sharp = enhance_slice(each.loop, model, on_warning=held.append)
        before, after = (torch.from_numpy(loop.pixels) for loop in (each.loop, sharp))
        found.append(measure_consistency(before, after, sharp.acquired_matrix))
    print(f"{len(held)} of {len(found)} slices held")
    for name, (limit, _) in LIMITS.items():
        worst = max(float(getattr(departures, name).max()) for departures in found)
        print(f"{name:8} at most {worst / limit:.0%} of its limit")


if __name__ == "__main__":
    main()
