"""The tables that set the paper's claims beside a sweep."""

import pytest
import torch

from benchmarks import surface_claims as claims
from parity import protocol
from parity.errors import UserError
from parity.store.ledger import Ledger
from parity.store.store import Store
from parity.training.engine import Engine
from parity.training.trainer import train_all


def test_a_short_sweep_fills_every_table(tmp_path, capsys):
    runs = protocol.surfaces.runs({"train_images": [158], "evals": [1]}, {"surface": ["mexican_hat"], "seed": [0, 1]})
    ledger = Ledger(Store(tmp_path))
    ledger.enrol("surfaces", runs)
    with pytest.raises(UserError, match="must finish first"):
        claims.report(runs, ledger)
    for run_id, result in train_all(runs, Engine(torch.device("cpu")), ledger.store).items():
        ledger.report(run_id, result)
    claims.report(runs, ledger)
    printed = capsys.readouterr().out
    assert "| The lowest relative rank | 1 | **Replicated** (2/2) |" in printed and "nan" not in printed
    assert printed.count("/2) |") == sum(claim.surface == "mexican_hat" for claim in claims.CLAIMS)
    assert "| Surface | plain | residual | wider | batch norm | batches |" in printed


def test_verdicts():
    words = [claims.claim_verdict([True] * held + [False] * (5 - held)).split()[0] for held in range(6)]
    assert words == ["Not", "Not", "Depends", "Depends", "**Replicated**", "**Replicated**"]
    twins, halved = [1, 2, 3, 4, 5], [0.5, 1.1, 1.5, 1.8, 2.5]
    assert claims.remedy_verdict(halved, twins) == "0.50 (0.46 to 0.54), **helped**"
    assert claims.remedy_verdict(twins, halved).endswith("hurt")
    assert claims.remedy_verdict([2, 1, 4, 3, 5], twins).endswith("unclear")
