"""What tests and benchmarks share: real peers, nodes to drive, and variants of DICOM files."""
