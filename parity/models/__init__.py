"""Each model as a plain `nn.Module`, built from a run's settings."""
