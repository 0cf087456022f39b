"""Evaluating, comparing and tuning models, and the papers' studies."""
