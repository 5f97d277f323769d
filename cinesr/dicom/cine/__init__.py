"""Groups frames into slices, series and stacks, and says which are whole short-axis cines."""
