"""`cinesr demo`: a real node between a stand-in scanner and a stand-in PACS."""
