import math

import pytest

from pacutils.experiments.plan.definitions import EXPERIMENTS, experiment_cells
from pacutils.experiments.plan.protocol import assess, remaining_runs
from tests.experiments.invented import diverged, invent, play


def peaking_at(peaks):
    """Validation accuracy falls away from each batch size's best rate and strength."""

    def make(settings):
        rate, strength = peaks.get(settings.batch_size, (1, 1))
        distance = abs(math.log(settings.learning_rate / rate))
        distance += abs(math.log((settings.strength or strength) / strength))
        return invent(settings, validation_accuracy=0.8 - distance / 100)

    return make


PEAKED = peaking_at({4096: (0.0464, 2.19e-5), 256: (0.01, 1.05e-4)})


def tried(runs, batch_size):
    chosen = (run for run in runs if run.batch_size == batch_size)
    return {(run.learning_rate, run.strength, run.seed) for run in chosen}


def test_each_search_stops_at_an_inner_peak_and_the_winner_gets_three_seeds():
    runs = play(experiment_cells("batch-size", "full"), PEAKED)
    assert tried(runs, 4096) == {
        *((rate, 0, 0) for rate in (0.01, 0.0215, 0.0464, 0.1)),
        *((0.0464, strength, 0) for strength in (1e-5, 2.19e-5, 4.78e-5, 1.05e-4)),
        *((0.0464, strength, seed) for strength in (0, 2.19e-5) for seed in (1, 2)),
    }


def test_a_search_starts_its_first_three_trials_side_by_side():
    waiting = remaining_runs(experiment_cells("batch-size", "full", batch_sizes=[4096]), {}.get)
    ready = [run.settings.learning_rate for run in waiting if not run.undecided]
    assert ready == [0.0215, 0.01, 0.0464]


@pytest.mark.parametrize(("peak", "ends"), [((1, 1), (0.1, 5e-4)), ((1e-9, 1e-9), (0.001, 1e-5))])
def test_a_search_stops_at_the_end_of_the_papers_range_and_says_so(peak, ends):
    cells = experiment_cells("label-noise", "full", batch_sizes=[4096])
    state = assess(cells[1], play(cells, peaking_at({4096: peak})).get)
    assert {(r.settings.learning_rate, r.settings.strength) for r in state.repeats} == {ends}
    assert state.on_edge == ("strength", "learning_rate")


def test_the_middle_batch_size_comes_last_and_takes_the_geometric_means():
    cells = experiment_cells("batch-size", "full")
    assert [cell.batch_size for cell in cells] == [4096, 4096, 256, 256, 1024, 1024]
    assert tried(play(cells, PEAKED), 1024) == {
        (0.0215, strength, seed) for strength in (0, 4.8e-5) for seed in range(3)
    }


def test_the_middle_batch_size_waits_for_both_neighbours():
    cells = experiment_cells("batch-size", "full")
    waiting = remaining_runs(cells[-2:], play(cells[:2], PEAKED).get)
    assert {run.settings.batch_size for run in waiting if not run.undecided} == {256}


def test_a_neighbour_that_always_diverges_leaves_nothing_to_select():
    def make(settings):
        return diverged(settings) if settings.batch_size == 256 else PEAKED(settings)

    assert not tried(play(experiment_cells("batch-size", "full"), make), 1024)


def test_table_one_holds_the_selections_of_the_fixed_schedule():
    runs = play(experiment_cells("estimator-settings", "full"), PEAKED)
    long = [run for run in runs if run.epochs == 160]
    assert tried(long, 4096) == {(0.0464, 0, 0), (0.0464, 2.19e-5, 0)}
    assert set(runs) - set(long) < set(play(experiment_cells("batch-size", "full"), PEAKED))


def test_the_long_schedule_is_run_on_request():
    cells = experiment_cells("label-noise", "full", schedules=["long"])
    assert {cell.epochs for cell in cells} == {40, 80, 160}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_can_be_finished(name):
    cells = experiment_cells(name, "full")
    finished = play(cells)
    assert all(assess(cell, finished.get).complete for cell in cells)
