"""Every built-in task, optimizer and model, with its settings. Importing a family's module adds its models."""

from parity.runs.catalog import cnn, orthogonal, standard, surfaces
from parity.runs.catalog.common import DESCENT, IMAGES, MODEL, MODELS, OPTIMIZERS, PARITY, SIDE, add, make_run

__all__ = ["DESCENT", "IMAGES", "MODEL", "MODELS", "OPTIMIZERS", "PARITY", "SIDE", "add", "make_run"]
__all__ += ["cnn", "orthogonal", "standard", "surfaces"]
