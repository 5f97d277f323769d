"""Networks, the checkpoint format, inference, and the shipped weights."""
