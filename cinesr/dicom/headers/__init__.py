"""What one instance's header says, whichever vendor wrote it, as a small frozen record."""
