"""The two papers' baselines, one short file each."""
