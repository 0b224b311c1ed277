"""The built-in sweeps, under their public name. Each has a `grid` from which a sweep of your own can start."""

from parity.papers.protocol import (
    LEARNING_RATES,
    OPTIMIZERS,
    SWEEPS,
    demo,
    exp1,
    exp2,
    exp3,
    exp4,
    preliminary,
    recipe,
    solve,
    surfaces,
)

__all__ = [
    "LEARNING_RATES",
    "OPTIMIZERS",
    "SWEEPS",
    "demo",
    "exp1",
    "exp2",
    "exp3",
    "exp4",
    "preliminary",
    "recipe",
    "solve",
    "surfaces",
]
