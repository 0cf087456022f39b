"""The scorer of `imgc-gnn`: a small network over user, context and item vectors."""
