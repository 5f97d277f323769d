"""The shipped network, which takes the noise out of a loop and then sharpens each frame."""
