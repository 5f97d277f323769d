"""`cinesr fetch`: finds studies in the PACS, and retrieves the series that may be cines."""
