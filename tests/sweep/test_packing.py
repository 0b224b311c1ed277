import heapq
from collections import Counter

import pytest

from parity import protocol
from parity.sweep.forecast import Device
from parity.sweep.packing import MOST_DEATHS, Capacity, PackQueue
from tests.support import runs

# Round numbers of the right order, for simulation only.
CARD = Device("card", 1, 80e9, float32_rate=2.5e13, mixed_rate=3.5e14, bandwidth=2.5e12, call_seconds=5e-6)
CORE = Device("core", 0, 0, float32_rate=1e11, mixed_rate=1e11, bandwidth=3e10, call_seconds=1e-6)


def queue_of(work, device=CORE, count=2, memory=16e9):
    cpus = 8 * count if device.gpus else count
    queue = PackQueue(Capacity(device, cpus, device.gpus * count, node_cpus=cpus, node_memory=memory))
    queue.add(work)
    return queue


def drain(queue):
    return [queue.take() for _ in iter(queue.__bool__, False)]


@pytest.fixture(scope="module")
def whole_protocol():
    return [run for name in ("exp1", "exp2", "exp3", "exp4") for run in protocol.SWEEPS[name].runs()]


@pytest.mark.parametrize("cards", [8, 64])
def test_the_order_keeps_every_card_busy_to_the_end_even_if_forecasts_are_off_by_half(cards, whole_protocol):
    jobs, free, busy = drain(queue_of(whole_protocol, CARD, cards, 1e12)), [0.0] * cards, 0.0
    assert Counter(run.id for job in jobs for run in job.runs) == Counter(run.id for run in whole_protocol)
    assert all(len({run.pack_key for run in job.runs}) == 1 for job in jobs)
    for job in (job for job in jobs if job.gpus):
        error = 0.5 + int(job.runs[0].id, 16) % 100 / 100
        seconds = error * sum(map(CARD.seconds, job.runs))
        heapq.heapreplace(free, free[0] + seconds)
        busy += seconds
    assert busy / cards / max(free) > 0.9


def test_small_packs_share_a_card_large_ones_dont_and_svms_need_none(whole_protocol):
    shares = {job.runs[0].name: job.gpus for job in drain(queue_of(whole_protocol, CARD, 2, 1e12))}
    assert shares["fc2x1024 ranger lr=0.1"] == 0.25
    assert shares["conv4x512k7 fc3x1024 ranger lr=0.1"] == shares["vgg16 random ranger lr=0.1"] == 1
    assert shares["svm linear c=0.1"] == 0


def test_one_architecture_is_spread_over_the_cores_and_a_hungry_run_asks_for_more_of_them():
    assert len(drain(queue_of(runs(kernels=64, lr=[0.1, 0.01, 1e-3, 1e-4]), count=4))) == 4
    [job] = drain(queue_of(runs(kernels=512, fc_units=1024), count=8, memory=16e9))
    assert job.cpus == 2


def test_seeds_are_packed_together_only_where_a_stream_has_few_runs():
    short = {"conv_layers": 0, "train_images": 128, "eval_images": 2}
    assert [len(job.runs) for job in drain(queue_of(runs(seed=range(40), **short)))] == [32, 8]
    grid = runs(seed=[0, 1], optimizer=protocol.OPTIMIZERS, lr=protocol.LEARNING_RATES, **short)
    assert [{run.seed for run in job.runs} for job in drain(queue_of(grid))] == [{0}, {1}]


def test_a_run_that_kills_its_worker_is_singled_out_and_given_up():
    pack = runs(conv_layers=0, train_images=128, eval_images=2, lr=[0.1, 0.2, 0.3, 0.4, 0.5])
    queue, killer, finished, given_up, alone = queue_of(pack), pack[3], [], [], 0
    while queue:
        job = queue.take()
        if killer in job.runs:
            alone += job.runs == [killer]
            given_up += queue.retry_after_death(job, job.runs)
        else:
            finished += job.runs
    assert given_up == [killer] and alone == MOST_DEATHS and sorted(finished, key=pack.index) == pack[:3] + pack[4:]
