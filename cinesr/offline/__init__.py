"""Files to files, without a node: what `cinesr enhance` and `cinesr inspect` run on."""
