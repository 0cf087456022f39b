"""`sequence`: a small causal transformer over a user's latest events.

`inputs` turns events into rows of one embedding table, and `network` is the forward pass. Both
serve training and `scorer` alike. Only `training` and `optimisers` need PyTorch.
"""
