"""DICOM in and out: headers to cine loops, selection, and derived images. Never imports torch.

    reading.read_header -> series.plan_series -> pixels.decode_slice -> derived.derive_slice

The records and the rules (`header`, `slices`, `selection`, `series`, `stacks`) are pure, and do not
import pydicom.
"""
