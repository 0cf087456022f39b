"""Graphs as pure functions on arrays."""
