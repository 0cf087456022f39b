"""Ranking metrics and the ground truth that they are measured against."""
