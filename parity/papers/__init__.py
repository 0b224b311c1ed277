"""The two papers that this package first served: their grids, their hypotheses and the verdicts on them."""
