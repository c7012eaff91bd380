import math

import pytest

from pacutils.experiments import ExperimentResults
from pacutils.experiments.plan.definitions import experiment_cells
from pacutils.experiments.plan.protocol import assess, remaining_runs
from tests.experiments.invented import FINGERPRINT, diverged, invent, play

CELLS = experiment_cells("comparison", "desk")


def cell(arm, noise=0.0, schedule="fixed"):
    return next(c for c in CELLS if (c.arm, c.noise, c.schedule) == (arm, noise, schedule))


def peaking_at(**peak):
    def make(settings):
        away = (abs(math.log((getattr(settings, n) or 1e-9) / best)) for n, best in peak.items())
        bonus = 0.01 * (settings.strength_schedule == "rising")
        return invent(settings, validation_accuracy=0.7 + bonus - 0.01 * sum(away))

    return make


def results_of(cells, make):
    records = play(cells, make)
    return ExperimentResults("comparison", cells, records.get, data="", fingerprint=FINGERPRINT)


def test_the_grid_grows_along_both_settings_until_the_winner_is_inside_it():
    results = results_of([cell("jh")], peaking_at(learning_rate=0.1, strength=2.5e-5))
    (row,) = results.summary.itertuples()
    assert (row.learning_rate, row.strength, row.on_edge, row.seeds) == (0.1, 2.5e-5, "", 5)
    lines = results.tuning.groupby("setting")["value"].apply(list)
    assert lines["strength"] == [1.25e-5, 2.5e-5, 5e-5]
    assert lines["learning_rate"] == [0.00316, 0.01, 0.0316, 0.1, 0.316]
    assert len(results.trials) == row.trials == 14
    assert results.trials["selected"].sum() == 1


def test_a_winner_at_the_limit_of_growth_is_marked():
    results = results_of([cell("jh")], peaking_at(learning_rate=0.01, strength=10))
    assert results.summary["on_edge"].item() == "strength"


def test_the_augmented_baseline_chooses_its_length():
    baseline = cell("baseline", schedule="augmented")
    results = results_of([baseline], peaking_at(learning_rate=0.01, epochs=30))
    assert results.summary["epochs"].item() == 30
    assert set(results.runs["epochs"]) == {30}
    assert results.runs["augment"].all()


def test_the_best_form_is_the_one_that_is_tuned_and_repeated():
    best = cell("best-jh", noise=0.2, schedule="augmented")
    results = results_of([best], peaking_at(learning_rate=0.01, strength=1e-4))
    assert results.summary["form"].item() == "J every 4, rising"
    assert results.trials["form"].nunique() == len(best.forms)
    assert set(results.runs["strength_schedule"]) == {"rising"}


def test_the_placebo_holds_what_jh_selected():
    results = results_of([cell("placebo")], peaking_at(learning_rate=0.0316, strength=4e-4))
    assert {(r.placebo, r.learning_rate, r.strength) for r in results.runs.itertuples()} == {
        (True, 0.0316, 4e-4)
    }


@pytest.mark.parametrize("scale", ["smoke", "desk", "paper"])
def test_no_reported_seed_took_part_in_a_selection(scale):
    cells = experiment_cells("comparison", scale)
    records = play(cells)
    states = [assess(each, records.get) for each in cells]
    tuned, reported = (
        {run.settings.seed for state in states for run in getattr(state, part)}
        for part in ("tuning", "repeats")
    )
    assert len(reported) == 5
    assert not tuned & reported


def test_the_forecast_is_the_search_that_starts_at_its_winner():
    records = play([cell("jh")], peaking_at(learning_rate=0.01, strength=2e-4))
    assert {run.settings for run in remaining_runs([cell("jh")], {}.get)} == records.keys()


def test_a_search_that_diverges_throughout_repeats_nothing():
    assert {settings.seed for settings in play([cell("placebo")], diverged)} == {0}
