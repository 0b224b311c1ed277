"""The verdicts, on ledgers whose answers are known."""

import pytest
from scipy.stats import binom

import parity
from parity import protocol
from parity.analysis.criteria import FEWEST_TEST_IMAGES, SOLVED, solves
from parity.analysis.phrases import percent
from parity.analysis.report import studies
from parity.analysis.report import tables as general
from parity.core.result import Result
from parity.core.result import Test as Score
from parity.papers.report import pairing, solving, tables
from parity.papers.report.coverage import Coverage
from parity.papers.report.evidence import Evidence
from parity.papers.report.groups import Group, Part, architecture, paper_grid, part_of, runs_of
from parity.papers.report.pairing import Comparison, Pair, learning_score
from parity.papers.report.sections import PaperSections
from parity.papers.report.solving import NO_EVIDENCE, NOT_JUDGED, NOT_REFUTED, REFUTED
from parity.store.ledger import Link, Record
from tests.report_support import changed, ledger_of, record, users

GRID_SIZE = 252 + 23_328
TRIAL = Link("study", "parent", trial=1)


@pytest.fixture
def judge(tmp_path):
    def judge(*records, sweeps=()):
        evidence = Evidence(ledger_of(tmp_path, records), sweeps)
        return {tally.part.group: tally for tally in solving.tallies(evidence) if tally.verdict}

    return judge


def verdicts(tallies):
    return {group: tally.verdict for group, tally in tallies.items()}


def test_an_empty_ledger_is_no_evidence(tmp_path):
    evidence = Evidence(ledger_of(tmp_path, []), [])
    [tally] = [tally for tally in solving.tallies(evidence) if tally.verdict]
    assert (tally.verdict, tally.coverage) == (NO_EVIDENCE, Coverage(0, 0, 0, GRID_SIZE, ""))
    [comparison] = pairing.comparisons(evidence)
    assert (comparison.verdict, comparison.interval, len(comparison.planned)) == (NO_EVIDENCE, None, GRID_SIZE)


def test_a_partial_grid_says_so(judge):
    states = {1e-1: "finished", 1e-2: "diverged", 1e-3: "failed", 1e-4: "running", 1e-5: "pending"}
    tally = judge(*(record(state=state, lr=lr) for lr, state in states.items()))[Group.GRID]
    assert tally.verdict == NOT_REFUTED
    assert tally.coverage == Coverage(1, 1, 1, GRID_SIZE - 3, "1,024,000 images a run, 1 seed")
    assert "Partial: a result for 2 of 23,580 runs. 1 run diverged. 1 run failed." in tally.account


def test_only_the_whole_grid_is_complete(judge):
    at_chance = Result("finished", beats_chance=False)
    runs = runs_of(protocol.exp1) + runs_of(protocol.exp2)
    records = [Record(run.id, "", run.settings, ["mine"], at_chance) for run in runs]
    tally = judge(*records)[Group.GRID]
    assert (tally.verdict, tally.extent) == (NOT_REFUTED, "Complete: a result for 23,580 of 23,580 runs")
    changed(records[0], state="failed")
    assert solving.Tally.of(tally.part, records, True).extent.startswith("Partial")


def test_failed_and_unfinished_runs_are_no_evidence_whatever_they_scored(judge):
    tallies = judge(record(1, "failed"), record(1, "failed", head="max"), record(1, "running", lr=0.1))
    assert verdicts(tallies) == {Group.GRID: NO_EVIDENCE, Group.ADDITIONS: NO_EVIDENCE}
    assert [(tally.coverage.failed, tally.learners) for tally in tallies.values()] == [(1, []), (1, [])]


def test_controls_alone_are_no_evidence(judge):
    tallies = judge(
        record(1, patch_size=1),
        record(1, patch_size=4),
        record(1, pre_attention=True),
        record(1, pre_attention=True, head="max"),
        record(1, model="lstm"),
        record(1, model="svm"),
        record(1, model="handcrafted"),
        changed(record(model="mlp"), beats_chance=None),
        record(1, withheld_patches=0.25),
        users(record(1, lr=0.2), model="mine", model_code="abc"),
        users(record(1, lr=0.3), optimizer="annealing", optimizer_code="abc"),
    )
    assert verdicts(tallies) == {Group.GRID: NO_EVIDENCE, Group.USERS: NOT_JUDGED}


@pytest.mark.parametrize("setting", [{"patches": 2}, {"image_size": 20}, {"label_noise": 0.1}])
def test_other_kinds_of_images_enter_no_verdict(tmp_path, setting):
    records = [users(record(1, pre_attention=side), **setting) for side in (False, True)]
    sections = PaperSections(Evidence(ledger_of(tmp_path, records), []))
    assert {(each.group, each.verdict) for each in sections.verdicts()} == {(Group.GRID, NO_EVIDENCE)}
    assert [row[0] for row in tables.other_runs(sections.tallies).rows] == [
        Group.VARIANT,
        f"{Group.VARIANT}, with pre-attention",
    ]


def test_a_users_model_and_task_are_a_users_whatever_their_names(judge):
    model, task = users(record(1), model_code="abc"), users(record(1, lr=0.2), task="parity", task_code="abc")
    tallies = judge(model, task)
    assert verdicts(tallies) == {Group.GRID: NO_EVIDENCE, Group.USERS: NOT_JUDGED}
    assert tallies[Group.USERS].learners == [model]


def test_one_true_winner_refutes_for_its_own_group_only(judge):
    winner = record(0.999, head="max")
    tallies = judge(winner, record(head="sum"), record(0.98), record(train_images=1280), record(seed=1))
    others = dict.fromkeys((Group.GRID, Group.SHORTENED, Group.EXTENDED), NOT_REFUTED)
    assert verdicts(tallies) == others | {Group.ADDITIONS: REFUTED}
    assert tallies[Group.ADDITIONS].learners == [winner]
    assert "Beat chance: 1, the best at 98.00%. Solve the task: 0." in tallies[Group.GRID].account
    assert tallies[Group.SHORTENED].extent.startswith("Partial: a result for 1 of 1 run, in 1 of the grid's 23,580")


def test_a_winner_in_the_grid_counts_even_if_it_diverged_later(judge):
    assert verdicts(judge(record(0.99, "diverged"))) == {Group.GRID: REFUTED}


def test_solving_takes_the_threshold_on_enough_test_images():
    tests = {(1980, 2000): True, (1979, 2000): False, (1990, 1990): False, (98_999, 100_000): False}
    assert {score: solves(changed(record(1), test=Score(1, *score))) for score in tests} == tests
    assert binom.sf(SOLVED * FEWEST_TEST_IMAGES - 1, FEWEST_TEST_IMAGES, 0.97) < 2e-9
    assert [percent(share) for share in (0.98999, 0.99999, 0.57, 1)] == ["98.99%", "99.99%", "57.00%", "100.00%"]


@pytest.mark.parametrize(
    ("settings", "group"),
    [
        ({"model": "vgg16", "pretrained": True}, Group.GRID),
        ({"pre_attention": True}, Group.GRID),
        ({"link": TRIAL}, Group.GRID),
        ({"train_images": 1_023_999, "seed": 3}, Group.SHORTENED),
        ({"train_images": 2_000_000}, Group.EXTENDED),
        ({"seed": 1, "link": TRIAL}, Group.ADDITIONS),
        ({"lr": 0.003}, Group.ADDITIONS),
        ({"weight_decay": 0.1}, Group.ADDITIONS),
        ({"schedule": "cosine"}, Group.ADDITIONS),
        ({"warmup": 10}, Group.ADDITIONS),
        ({"clip": 1}, Group.ADDITIONS),
        ({"optimizer": "adamw"}, Group.ADDITIONS),
        ({"weight_decay": 0, "clip": 0}, Group.GRID),
        ({"kernels": 128}, Group.ADDITIONS),
        ({"train_set": 100_000}, Group.ADDITIONS),
        ({"model": "handcrafted", "init": "he"}, Group.ADDITIONS),
        ({"model": "lstm", "pre_attention": True}, Group.ORTHOGONAL),
        ({"model": "lstm", "patch_size": 1}, Group.CONTROL),
    ],
)
def test_where_a_run_stands(settings, group):
    assert part_of(record(**settings)).group is group
    assert len(paper_grid()) == 2 * GRID_SIZE


def test_a_named_sweep_misses_what_it_declares_and_leaves_other_sweeps_out(tmp_path):
    sweep = parity.Sweep("mine", parity.grid(head="max", seed=range(5)))
    shared, foreign = record(head="max", sweep="other"), record(1, head="sum", sweep="other")
    trial = record(head="max", lr=0.5, sweep="other", link=Link("study", shared.run_id, trial=1))
    evidence = Evidence(ledger_of(tmp_path, [shared, foreign, trial, record(head="max", seed=1)]), [sweep, sweep])
    assert evidence.left_out == [foreign]
    assert [row[:7] for row in general.sweeps(PaperSections(evidence)).rows] == [
        ["mine", "declared", 5, 2, 0, 0, 3],
        ["mine", "other", 1, 1, 0, 0, 0],
    ]
    assert solving.tallies(evidence)[-1].extent == "Partial: a result for 3 of 6 runs"
    assert general.compute(PaperSections(evidence)).rows[0][-3:] == [3, 3 * 1_024_000, pytest.approx(0.03)]


def test_a_script_that_is_known_only_by_name_is_never_called_complete(judge):
    sweep = parity.Sweep("mine", parity.grid(head="max"))
    extents = [judge(record(head="max"), sweeps=[given])[Group.ADDITIONS].extent for given in (sweep, "mine")]
    assert extents == ["Complete: a result for 1 of 1 run", "All that was launched: a result for 1 of 1 run"]


def test_the_learning_score_rewards_speed_and_ignores_luck():
    assert [learning_score(record(1, onset=onset)) for onset in (0, 5, 9)] == [1, 0.75, 0.55]
    assert learning_score(record(0.505)) == 0.5
    diverged = record(1, "diverged")
    assert learning_score(changed(diverged, curve=diverged.result.curve[:2])) == 0.6
    assert learning_score(record(0.8, model="svm")) == 0.8


def pair(plain, attended, **settings):
    return Pair(record(plain, **settings), record(attended, pre_attention=True, **settings))


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ([(0.5, 0.9), (0.5, 1), (0.6, 1), (0.5, 0.8), (0.7, 1)], pairing.HELPS),
        ([(1, 0.5)] * 5, pairing.HURTS),
        ([(1, 1)] * 5, pairing.UNDECIDED),
        ([(0.5, 1)] + [(0.5, 0.5)] * 4, pairing.UNDECIDED),
        ([(0.5, 1)] * 2, pairing.UNDECIDED),
        ([(0.5, 1)], pairing.UNDECIDED),
        ([(0.5, 0.505)] * 5, pairing.NOTHING_LEARNS),
    ],
)
def test_hypothesis_2_over_seeds(scores, verdict):
    assert Comparison(Group.ADDITIONS, [pair(*two, seed=seed) for seed, two in enumerate(scores)]).verdict == verdict


def test_many_rates_on_one_architecture_and_seed_are_one_observation():
    comparison = Comparison(Group.ADDITIONS, [pair(0.5, 1, lr=1 / n) for n in range(1, 30)])
    assert (comparison.verdict, comparison.interval) == (pairing.UNDECIDED, None)


def test_pairs_differ_only_in_pre_attention_and_count_those_that_never_learn(tmp_path):
    pairs = [pair(0.5, 1, head="max"), pair(0.5, 0.5, head="max", seed=1), pair(0.5, 0.5, head="sum")]
    changed(pairs[2].attended, state="diverged", curve=[])
    broken, tuned = pair(0.5, 1, head="max", seed=2), pair(0.5, 1, head="max", seed=3)
    changed(broken.plain, state="failed")
    tuned.attended.link = TRIAL
    unlike = [record(head="max", seed=4), record(1, head="max", seed=4, pre_attention=True, train_images=1280)]
    records = [each for two in (*pairs, broken, tuned, unlike, pair(0.5, 1, patch_size=1)) for each in two]
    grid, additions = pairing.comparisons(Evidence(ledger_of(tmp_path, records), []))
    assert grid.verdict == NO_EVIDENCE
    assert (additions.pairs, len(additions.unpaired)) == (pairs, 4)
    assert additions.difference == pytest.approx(0.5 / 3)
    assert additions.coverage == Coverage(6, 1, 1, 0, "1,024,000 images a run, 1 to 2 seeds")
    assert (
        "outside these pairs: 3. Partial: a result for 3 of 4 pairs, beside 3 runs with no twin." in additions.account
    )
    assert tables.pair_counts([additions]).rows[0][1:] == ["beats chance", 0, 1, 0, 2, 3, 2, 2, 4]
    assert [row[:3] for row in tables.configurations([additions]).rows] == [[pairs[0].plain.name, 1_024_000, 2]]


def test_a_learner_without_a_twin_rules_out_that_neither_side_learns():
    broken = pair(0.5, 1, seed=1)
    changed(broken.plain, state="failed")
    assert Comparison(Group.ADDITIONS, [pair(0.5, 0.5), broken]).verdict == pairing.UNDECIDED
    assert Comparison(Group.ADDITIONS, [pair(0.5, 0.5)], [record(1, seed=1)]).verdict == pairing.UNDECIDED


def test_svms_alone_dont_speak_for_lstms():
    svms, lstm = [pair(0.5, 0.5, model="svm")], record(state="pending", model="lstm")
    account = Comparison(Group.ORTHOGONAL, svms, [lstm], knows_whole=True).account
    assert "Every pair has model=svm. Partial: a result for 1 of 1 pair, beside 1 run with no twin." in account
    assert Comparison(Group.ORTHOGONAL, svms, [record(link=TRIAL)], knows_whole=True).extent.startswith("Complete")


def test_a_high_score_on_a_small_test_is_said_not_to_count():
    tally = solving.Tally.of(Part(Group.ADDITIONS), [record(1, eval_images=100)], True)
    assert tally.verdict == NOT_REFUTED and "Reach 99% on too few test images to count: 1." in tally.account


def test_an_edited_models_earlier_results_are_left_out_or_owned_up_to(tmp_path, registries):
    @parity.model
    def mine(run):
        raise NotImplementedError

    sweep = parity.Sweep("mine", parity.grid(model=mine))
    present, earlier = record(model=mine), users(record(1, model=mine), model_code="earlier")
    ledger = ledger_of(tmp_path, [present, earlier])
    by_script, by_name = Evidence(ledger, [sweep]), Evidence(ledger, ["mine"])
    assert (by_script.left_out, by_name.left_out) == ([earlier], [])
    kept, pooled = (solving.tallies(evidence)[-1] for evidence in (by_script, by_name))
    assert (kept.solvers, kept.coverage.edited) == (0, ())
    assert pooled.solvers == 1 and "This pools versions of mine" in pooled.account
    assert architecture(present.settings) == architecture(earlier.settings)


def test_a_follow_up_names_its_task_and_controls_come_last(tmp_path):
    parents = [record(1, model="handcrafted"), record(1, withheld_patches=0.25), record(0.6, pre_attention=True)]
    trials = [record(seed=n, link=Link(f"study {n}", one.run_id, trial=1)) for n, one in enumerate(parents, 1)]
    sections = PaperSections(Evidence(ledger_of(tmp_path, parents + trials), []))
    [table] = general.follow_ups(sections, studies.findings(sections))
    assert [row[-1] for row in table.rows] == [f"{Group.GRID}, with pre-attention", Group.SET_WEIGHTS, Group.WITHHELD]


def test_the_medians_of_diagnostics_leave_out_small_probes(tmp_path):
    summaries = [{"dead_units": 0.9, "probe_size": 8}, {"dead_units": 0.1, "probe_size": 32}]
    records = [changed(record(seed=seed), summary=summary) for seed, summary in enumerate(summaries, 1)]
    [row] = general.causes(general.by_cause(PaperSections(Evidence(ledger_of(tmp_path, records), [])))).rows
    assert row[2:4] == [2, 0.1]
