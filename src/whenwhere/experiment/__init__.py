"""Fitting, evaluating and comparing models."""
