"""The one class that users hold, and the two ways to get one: `fit` and `load`."""
