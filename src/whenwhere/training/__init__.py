"""Running a fit: early stopping, negative sampling and regression targets."""
