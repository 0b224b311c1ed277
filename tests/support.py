"""Helpers that need nothing but the package."""

import parity

TINY = {"train_images": 512, "eval_images": 64, "evals": 2, "batch_size": 32}


def runs(**settings):
    return parity.Sweep("test", parity.grid(**settings)).runs()


def tiny_runs(**settings):
    return runs(**TINY | settings)


def one_run(**settings):
    [run] = runs(**settings)
    return run


def values(result):
    """A curve without its clock times."""
    return [tuple(point[:4]) for point in result.curve]
