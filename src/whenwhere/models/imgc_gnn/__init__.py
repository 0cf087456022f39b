"""IMGC-GNN. `model` trains it with PyTorch, and `scorer` answers requests without."""
