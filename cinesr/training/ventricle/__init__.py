"""Trains the left-ventricle finder: `python -m cinesr.training.ventricle DATA OUT`."""
