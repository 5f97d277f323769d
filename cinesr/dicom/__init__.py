"""DICOM in and out: headers to cine loops, selection, and derived images. Never imports torch.

Each folder imports only those before it: `io`, `headers`, `cine`, `derived`. A series goes through

    headers.read_header.read_header -> cine.series.plan_series
    -> cine.decoding.decode_slice -> derived.instances.derive_slice

The records and the rules (`header`, `slices`, `selection`, `series`, `stacks`) are pure, and do not
import pydicom.
"""
