"""Why one run did or didn't learn: its weights, their per-pattern diagnostics, and a page that explains them."""
