"""Explains why one run did or didn't learn, from each example's gradient at the run's weights."""
