"""How each kind of network is trained: its examples, loss, optimisers and validation."""
