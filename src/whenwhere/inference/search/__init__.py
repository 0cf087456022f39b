"""Finding the item vectors with the highest dot products."""
