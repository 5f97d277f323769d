"""Makes and scores checkpoints. Needs the `train` extra."""
