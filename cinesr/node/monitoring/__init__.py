"""What operations see of the node: its health and its counters."""
