"""Scorers that several models end as. Nothing here imports PyTorch."""
