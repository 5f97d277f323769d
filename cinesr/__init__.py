"""Super-resolution of short-axis cardiac cine MRI."""
