"""The long-running service: all DICOM networking, dispatch and HTTP."""
