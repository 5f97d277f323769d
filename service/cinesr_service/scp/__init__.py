"""The Storage SCP, which receives from scanners and archives."""
