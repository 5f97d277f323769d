"""`python -m cinesr.training.ventricle DATA OUT`."""

import argparse
from pathlib import Path

from cinesr.allocator import reuse_freed_memory
from cinesr.dicom.io.instance import silence_pydicom
from cinesr.errors import CinesrError
from cinesr.training.progress import Epoch
from cinesr.training.ventricle.trainer import EPOCHS, train_finder


def _report(epoch: Epoch) -> None:
    print(f"Epoch {epoch.number}: loss {epoch.loss:.4f}, {epoch.cpu_seconds:.0f} s", flush=True)


parser = argparse.ArgumentParser(description="Train the left-ventricle finder, or take up a run.")
parser.add_argument("data", type=Path, help="holds stills/images, stills/masks and train")
parser.add_argument("out", type=Path, help="where the run is kept")
parser.add_argument("--epochs", type=int, default=EPOCHS)
arguments = parser.parse_args()
silence_pydicom()
reuse_freed_memory()
try:
    print(train_finder(arguments.data, arguments.out, arguments.epochs, on_epoch=_report))
except CinesrError as error:
    parser.exit(1, f"{error}\n")
