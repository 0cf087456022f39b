"""The training loop, propagation and losses. Only fitting imports this, and PyTorch with it."""
