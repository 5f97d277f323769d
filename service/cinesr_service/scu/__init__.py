"""The SCU and the DICOMweb client, which send to destinations."""
