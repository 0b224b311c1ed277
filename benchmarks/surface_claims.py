"""Sets the claims of Teso-Fz-Betoño et al. (2022) beside a finished `surfaces` sweep, as Markdown tables.

    parity run surfaces
    python -m benchmarks.surface_claims [--store mlruns]

Where the paper's claim is in words, the test that stands for it here is ours.
"""

import argparse
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from parity import protocol
from parity.analysis import retraining
from parity.analysis.diagnosis.examination import Examination, examination_of, rank_trend
from parity.core.run import Run
from parity.errors import UserError
from parity.store.ledger import Ledger
from parity.store.store import Store
from parity.tasks.surfaces import SURFACES
from parity.training.engine import Engine

HAT, ACKLEY, TRAY, DE_JONG, WAVE = SURFACES
# The paper numbers activations from the output back.
X2, X4 = "relu2", "relu1"
# Each variant's twin, from which it differs in the remedy alone.
TWINS = {"residual": "plain", "wider": "plain", "batch norm": "batches"}


@dataclass(frozen=True)
class Claim:
    surface: str
    text: str
    quantity: str
    measure: Callable[[Examination], float | Tensor]
    holds: Callable[[float], bool]


@dataclass(frozen=True)
class Outcome:
    """What is kept of one run."""

    rmse: float
    claims: dict[Claim, float]
    causes: dict[str, float]


def worst(found: Examination, values: Tensor) -> Tensor:
    return values[found.diagnosis.worst()]


def best(found: Examination, values: Tensor) -> Tensor:
    return values[found.diagnosis.best()]


def cosine(found: Examination, layer: str | None = None) -> Tensor:
    return (found.matrices[f"{layer}.weight"] if layer else found.diagnosis.network).cosine


def ratio(found: Examination) -> Tensor:
    return found.diagnosis.network.ratio


def slightly_aligned(cosines: Tensor) -> Tensor:
    return ((cosines > 0) & (cosines < 0.4)).sum()


def from_edge(found: Examination) -> Tensor:
    """Returns each point's distance from the nearer edge, along x and along y."""
    return torch.minimum(found.sample.inputs + 0.95, 1 - found.sample.inputs)


def edge_over_centre(found: Examination) -> Tensor:
    is_edge, loss = from_edge(found).amin(1) < 0.11, found.diagnosis.loss
    return (loss[is_edge].mean() / loss[~is_edge].mean()).sqrt()


def worst_over_best(found: Examination, values: Tensor) -> Tensor:
    return worst(found, values).quantile(0.5) / best(found, values).quantile(0.5)


def dip_at_x4(found: Examination) -> Tensor:
    at, activations = found.diagnosis.worst()[0], found.diagnosis.activations
    return activations[X4].ratio[at] / activations["fc2"].ratio[at]


def rank_correlation(found: Examination, layer: str) -> float:
    trend = rank_trend(found.diagnosis, layer)
    return stats.spearmanr(trend.error, trend.rank).statistic


def fitted_rise(found: Examination, layer: str) -> float:
    """Returns the fit of degree 9 at the largest error, less the fit at the smallest."""
    fit = rank_trend(found.diagnosis, layer).fit
    return fit(fit.domain[1]) - fit(fit.domain[0]) if fit else np.nan


def rise(surface: str, text: str, layer: str, sign: int) -> Claim:
    quantity = "Fit at the largest error less at the smallest"
    return Claim(surface, text, quantity, lambda f: fitted_rise(f, layer), lambda v: sign * v > 0)


# fmt: off
CLAIMS = [
    Claim(HAT, "The error is larger at the edges (figure 8)", "RMSE within 0.1 of an edge over that of the rest",
          edge_over_centre, lambda v: v > 1),
    Claim(HAT, "The worst example is in a corner (table 1)", "Its distance from a corner, which must be under 0.1",
          lambda f: worst(f, from_edge(f))[0].norm(), lambda v: v < 0.1),
    Claim(HAT, "It opposes the mean at the output (table 1)", "Its cosine at X1",
          lambda f: worst(f, f.diagnosis.activations["fc3"].cosine)[0], lambda v: v < 0),
    Claim(HAT, "Its ratio falls from 186 at X3 to 0.01 at X4 (table 1)", "X4 over X3, which must be under 0.01",
          dip_at_x4, lambda v: v < 0.01),
    Claim(HAT, "The best example follows the mean at the output (table 2)", "Its cosine at X1",
          lambda f: best(f, f.diagnosis.activations["fc3"].cosine)[0], lambda v: v > 0),
    Claim(HAT, "Its ratio there is still large: 36 (table 2)", "Its ratio at X1, which must be over 1",
          lambda f: best(f, f.diagnosis.activations["fc3"].ratio)[0], lambda v: v > 1),
    Claim(HAT, "All the worst oppose the mean in the output layer (figure 9)", "Negative cosines, of 20",
          lambda f: (worst(f, cosine(f, "fc3")) < 0).sum(), lambda v: v == 20),
    Claim(HAT, "All have a cosine of 0 to 0.4 in the middle layer (figure 9)", "Such cosines, of 20",
          lambda f: slightly_aligned(worst(f, cosine(f, "fc2"))), lambda v: v == 20),
    Claim(HAT, "All have ratios over 400 in every layer (figure 9)", "The least ratio",
          lambda f: min(worst(f, each.ratio).min() for each in f.matrices.values()), lambda v: v > 400),
    Claim(HAT, "All have a whole-network cosine of 0 to 0.4 (figure 11)", "Such cosines, of 20",
          lambda f: slightly_aligned(worst(f, cosine(f))), lambda v: v == 20),
    Claim(HAT, "All have a whole-network ratio over 500 (figure 11)", "The least ratio",
          lambda f: worst(f, ratio(f)).min(), lambda v: v > 500),
    Claim(HAT, "Most of the best have a cosine beyond ±0.5 (figure 12)", "Such cosines, of 20",
          lambda f: (best(f, cosine(f)).abs() > 0.5).sum(), lambda v: v > 10),
    Claim(HAT, "The best have cosines nearer ±1 than the worst (figures 9 to 12)", "Mean size, best less worst",
          lambda f: best(f, cosine(f)).abs().mean() - worst(f, cosine(f)).abs().mean(), lambda v: v > 0),
    Claim(HAT, "All but one of the best have ratios under 50 (figure 12)", "The second largest ratio",
          lambda f: best(f, ratio(f)).topk(2).values[1], lambda v: v < 50),
    Claim(HAT, "One of the best is a bully (figure 12)", "Bullies, of 20",
          lambda f: torch.isin(f.diagnosis.best(), f.diagnosis.bullies()).sum(), lambda v: v > 0),
    Claim(HAT, "Fully connected layers have full rank (figure 13)", "The lowest relative rank",
          lambda f: min(f.diagnosis.ranks[name].min() for name in ("fc1", "fc2", "fc3")), lambda v: v == 1),
    Claim(HAT, "X2's relative rank reaches only 0.6 (figure 14)", "The highest",
          lambda f: f.diagnosis.ranks[X2].max(), lambda v: v <= 0.6),
    Claim(HAT, "X4's stays under 0.5 (figure 15)", "The highest",
          lambda f: f.diagnosis.ranks[X4].max(), lambda v: v < 0.5),
    Claim(HAT, "Error shows no clear trend with rank (figures 14 to 17)",
          "The larger Spearman correlation in size, which must be under 0.3",
          lambda f: max(abs(rank_correlation(f, layer)) for layer in (X2, X4)), lambda v: v < 0.3),
    rise(HAT, "X2's fitted rank falls with the error (figure 18)", X2, -1),
    rise(HAT, "So does X4's (figure 19)", X4, -1),
    Claim(ACKLEY, "Some of the worst have a positive cosine (figure 21)", "Positive cosines, of 20",
          lambda f: (worst(f, cosine(f)) > 0).sum(), lambda v: v > 0),
    rise(ACKLEY, "X2's fitted rank falls with the error (figure 23)", X2, -1),
    rise(ACKLEY, "So does X4's (figure 24)", X4, -1),
    *(Claim(surface, f"All the worst have a negative cosine (figure {figure})", "Negative cosines, of 20",
            lambda f: (worst(f, cosine(f)) < 0).sum(), lambda v: v == 20)
      for surface, figure in ((TRAY, 26), (DE_JONG, 31), (WAVE, 36))),
    Claim(TRAY, "Most of the best have a positive cosine (figure 27)", "Positive cosines, of 20",
          lambda f: (best(f, cosine(f)) > 0).sum(), lambda v: v > 10),
    rise(TRAY, "X2's fitted rank rises with the error (figure 28)", X2, 1),
    rise(TRAY, "X4's falls (figure 29)", X4, -1),
    rise(DE_JONG, "X2's fitted rank rises with the error (figure 33)", X2, 1),
    rise(DE_JONG, "X4's falls (figure 34)", X4, -1),
    Claim(WAVE, "The network can't fit most of the surface (figure 35)",
          "The share of variance unexplained, which must be over 0.5", lambda f: f.unexplained, lambda v: v > 0.5),
    rise(WAVE, "X4's fitted rank rises with the error (figure 39)", X4, 1),
    *(Claim(surface, "The worst have far larger ratios than the best", "Median over median, which must be over 10",
            lambda f: worst_over_best(f, ratio(f)), lambda v: v > 10) for surface in SURFACES),
]
# fmt: on


def variant(run: Run) -> str:
    if run.batch_size > 1:
        return "batch norm" if run.batch_norm else "batches"
    return "residual" if run.residual else "wider" if run.width > 1 else "plain"


def outcome(run: Run, ledger: Ledger) -> Outcome:
    result = ledger.records[run.id].result if ledger.is_done(run) else None
    kept = result and retraining.kept(run, result, ledger.store)
    if not (result and result.final and kept):
        raise UserError(f"{ledger.store} has no final weights for {run.name}: `parity run surfaces` must finish first")
    found = examination_of(run, kept, Engine(torch.device("cpu"), torch.float64))
    claims = [claim for claim in CLAIMS if claim.surface == run.surface and variant(run) == "plain"]
    rectifiers = [rank for name, rank in found.diagnosis.ranks.items() if found.kinds[name] == "ReLU"]
    causes = {
        "Dead units": found.summary["dead_units"],
        "Mean ReLU rank": float(torch.stack(rectifiers).mean()),
        "Vanished gradients": max(found.vanished.values()),
        "Opposed examples": found.summary["opposed_patterns"],
        "Worst over best ratio, without the error": float(
            worst_over_best(found, found.diagnosis.ratio_without_error())
        ),
    }
    return Outcome(result.final.val_loss**0.5, {claim: float(claim.measure(found)) for claim in claims}, causes)


def claim_verdict(held: list[bool]) -> str:
    """One seed in five may disagree either way."""
    count, slack = sum(held), len(held) // 5
    word = "**Replicated**" if count >= len(held) - slack else "Not replicated" if count <= slack else "Depends on seed"
    return f"{word} ({count}/{len(held)})"


def remedy_verdict(with_it: list[float], without: list[float]) -> str:
    """Returns the geometric mean of the errors' ratios, paired by seed, and Student's 95% interval."""
    logs = np.log(with_it) - np.log(without)
    low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval())
    word = "**helped**" if high < 1 else "hurt" if low > 1 else "unclear"
    return f"{np.exp(logs.mean()):.2f} ({low:.2f} to {high:.2f}), {word}"


def number(value: float) -> str:
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2g}").replace("-", "−").replace("e−", "e-")


def summary(values: list[float]) -> str:
    if min(values) == max(values):
        return number(values[0])
    return f"{number(np.median(values))} ({number(min(values))} to {number(max(values))})"


def table(title: str, headers: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n### {title}\n")
    for row in (headers, ["---"] * len(headers), *rows):
        print(f"| {' | '.join(row)} |")


def report(runs: list[Run], ledger: Ledger) -> None:
    seeds: dict[tuple[str, str], list[Outcome]] = {}
    for run in sorted(runs, key=lambda run: run.seed):
        seeds.setdefault((run.surface, variant(run)), []).append(outcome(run, ledger))
    surfaces, variants = (list(dict.fromkeys(names)) for names in zip(*seeds, strict=True))

    for surface in surfaces:
        measured = {c: [one.claims[c] for one in seeds[surface, "plain"]] for c in CLAIMS if c.surface == surface}
        rows = [[c.text, c.quantity, summary(v), claim_verdict(list(map(c.holds, v)))] for c, v in measured.items()]
        table(f"`{surface}`", ["The paper's claim", "Quantity", "Measured", "Verdict"], rows)

    rmse = {pair: [one.rmse for one in outcomes] for pair, outcomes in seeds.items()}
    rows = [[f"`{s}`", *(summary(rmse[s, v]) for v in variants)] for s in surfaces]
    table("Validation RMSE", ["Surface", *variants], rows)
    rows = [[f"`{s}`", *(remedy_verdict(rmse[s, v], rmse[s, twin]) for v, twin in TWINS.items())] for s in surfaces]
    table("RMSE with a remedy, over that of its twin", ["Surface", *TWINS], rows)
    causes = {v: [one.causes for s in surfaces for one in seeds[s, v]] for v in variants}
    rows = [[name, *(summary([each[name] for each in causes[v]]) for v in variants)] for name in causes["plain"][0]]
    table("The two causes, over all surfaces and seeds", ["Quantity", *variants], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", default="mlruns")
    try:
        report(protocol.surfaces.runs(), Ledger.view(Store(parser.parse_args().store)))
    except UserError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
