import math

import pytest
from scipy import stats

from pacutils.errors import InputError
from pacutils.experiments import ExperimentResults, shipped_results
from pacutils.experiments.claims import (
    EARLY_STOPPED,
    FINAL,
    Claim,
    Estimate,
    conditions,
    gains,
    measured,
    overview,
    paper,
    pooled,
    rivals,
    verdict_table,
)
from pacutils.experiments.plan.definitions import experiment_cells
from tests.experiments.invented import FINGERPRINT, diverged, invent, play

UP, DOWN = Estimate((2.0, 2.1, 2.2)), Estimate((-2.0, -2.1, -2.2))
# Ahead at every seed, and still within the noise of three.
VAGUE = Estimate((0.5, 2.0, 3.5))
ABSENT, DIVERGED = Estimate(), Estimate((math.nan,) * 3)


def planted(settings):
    """Seeds are ten points apart, JH adds three, and the middle strength wins."""
    accuracy = 0.4 + 0.1 * settings.seed + (0.03 + 0.001 * settings.seed) * (settings.strength > 0)
    validation = 0.5 + 0.1 * (settings.strength == 2e-4)
    return invent(settings, test_accuracy=accuracy, validation_accuracy=validation)


def desk_results(name, make=planted, **narrowing):
    records = play(experiment_cells(name, "desk", **narrowing), make) if make else {}
    cells = experiment_cells(name, "desk")
    return ExperimentResults(name, cells, records.get, data="invented", fingerprint=FINGERPRINT)


def claim(*differences, **options):
    return Claim("It helps.", {f"case {i}": each for i, each in enumerate(differences)}, **options)


def test_the_interval_is_that_of_the_paired_t_test():
    first, second = (63.0, 65.5, 64.1), (61.2, 62.0, 60.3)
    expected = stats.ttest_rel(first, second).confidence_interval(0.95)
    assert (Estimate(first) - Estimate(second)).interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("differences", "options", "verdict"),
    [
        ([UP], {}, "reproduced"),
        ([DOWN], {}, "not reproduced"),
        ([VAGUE], {}, "undecided at this scale"),
        ([Estimate((0.0,) * 3)], {}, "undecided at this scale"),
        ([ABSENT], {}, "not yet run"),
        ([], {}, "not yet run"),
        ([UP, ABSENT], {}, "reproduced"),
        ([UP, DIVERGED], {}, "undecided at this scale"),
        ([UP, UP, VAGUE], {}, "reproduced"),
        # The same seeds again are no new evidence, but seeds that err in opposite ways are.
        ([VAGUE] * 5, {}, "undecided at this scale"),
        ([VAGUE, Estimate(VAGUE.values[::-1])], {}, "reproduced"),
        ([Estimate((2.0,))], {}, "undecided at this scale"),
        ([DOWN], {"untested": "it was not tuned"}, "not tested"),
        ([UP, UP, DOWN], {}, "not reproduced"),
        ([UP, UP, DOWN], {"most": True}, "reproduced"),
        ([UP, VAGUE, DOWN], {"most": True}, "undecided at this scale"),
        ([UP, DOWN, DOWN], {"most": True}, "not reproduced"),
        ([UP], {"threshold": 3}, "not reproduced"),
        ([UP], {"threshold": 3, "below": True}, "reproduced"),
        ([UP], {"threshold": 1, "below": True}, "not reproduced"),
        # Failing to show a gain does not show that there is none.
        ([VAGUE], {"threshold": 1, "below": True}, "undecided at this scale"),
        ([UP], {"ours": True}, "yes"),
        ([DOWN], {"ours": True}, "no"),
    ],
)
def test_verdicts(differences, options, verdict):
    judged = claim(*differences, **options)
    assert judged.verdict == verdict
    assert f"**{verdict.capitalize()}**" in judged._repr_markdown_()


def test_a_pooled_interval_is_that_of_each_seeds_average():
    expected = stats.ttest_1samp([1.25, 2.05, 2.85], 0).confidence_interval()
    assert pooled([UP, ABSENT, VAGUE]).interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize("name", ["controls", "comparison"])
def test_every_shipped_difference_is_scipys_paired_one_in_the_report_and_in_the_book(name):
    results = shipped_results(name)
    runs, differences = results.runs, results.differences
    assert len(differences) == (results.cells["arm"] != "baseline").sum()
    for row in differences.itertuples():
        where = {"noise": row.noise, "schedule": row.schedule}
        alike = runs[(runs["noise"] == row.noise) & (runs["schedule"] == row.schedule)]
        for column, prefix in ((FINAL, ""), (EARLY_STOPPED, "early_stopped_")):
            by_seed = alike.pivot(index="seed", columns="arm", values=column)
            gain = by_seed[row.arm] - by_seed["baseline"]
            reach = stats.t.ppf(0.975, len(gain) - 1) * gain.sem()
            expected = pytest.approx((gain.mean() - reach, gain.mean() + reach))
            assert (getattr(row, f"{prefix}low"), getattr(row, f"{prefix}high")) == expected
            own, its = (
                measured(results, arm, **where, column=column, factor=1)
                for arm in (row.arm, "baseline")
            )
            assert (own - its).interval == expected


def full_results(make, **narrowing):
    records = play(experiment_cells("batch-size", "full", **narrowing), make) if make else {}
    cells = experiment_cells("batch-size", "full")
    return ExperimentResults("batch-size", cells, records.get, data="", fingerprint="")


def test_the_verdicts_lead_with_the_best_scale_whose_comparisons_are_complete():
    def harmful(settings):
        return invent(
            settings, test_accuracy=0.8 - (0.02 + settings.seed / 1e3) * bool(settings.strength)
        )

    desk = paper.figure_3(desk_results("batch-size"))
    none, some, whole = (
        verdict_table({"full": paper.figure_3(full), "desk": desk}).replace("\u00a0", " ")
        for full in (
            full_results(None),
            full_results(harmful, batch_sizes=[4096]),
            full_results(harmful),
        )
    )
    banner = "None of these claims is judged at the `full` scale."
    assert [banner in table for table in (none, some, whole)] == [True, True, False]
    assert "| **Reproduced** at `desk`: +3.1" in none and "At `full`" not in none
    assert "| **Reproduced** at `desk`: +3.1" in some
    assert "At `full`, with only 1 of 3 comparisons in: −2.1" in some
    assert (
        "| **Not reproduced** at `full`: −2.1" in whole and "At `desk`, reproduced: +3.1" in whole
    )
    assert "| **Not tested** at `desk`" in whole


def test_one_seed_at_the_best_scale_is_shown_and_decides_nothing():
    table = verdict_table({"full": [claim(Estimate((-4.0,)))], "desk": [claim(UP)]})
    assert "| **Reproduced** at `desk`" in table and "At `full`, with one seed: −4.0." in table


def test_the_long_schedule_is_judged_only_where_it_was_tuned():
    for scale, tested in (("desk", False), ("paper", True)):
        cells = experiment_cells("batch-size", scale, batch_sizes=[256, 1024])
        records = play(cells)
        results = ExperimentResults("batch-size", cells, records.get, data="", fingerprint="")
        assert (paper.figure_3(results)[-1].verdict != "not tested") == tested


def test_rows_of_table_1_are_compared_only_where_each_was_tuned():
    for scale, tested in (("desk", False), ("paper", True)):
        cells = experiment_cells("estimator-settings", scale)
        results = ExperimentResults(
            "estimator-settings", cells, play(cells).get, data="", fingerprint=""
        )
        assert [each.verdict != "not tested" for each in paper.table_1(results)] == [
            True,
            tested,
            tested,
        ]


def test_an_end_of_an_interval_near_zero_gets_another_digit():
    assert Estimate((0.59, 1.0, 1.41)).as_difference() == "+1.0 (−0.02\u00a0to\u00a0+2.0)"


def test_the_rival_to_beat_is_chosen_by_the_tuning_runs_alone():
    def make(settings):
        flattered = bool(settings.sam_radius) == (settings.seed == 0)
        accuracies = ["validation_accuracy", "best_validation_accuracy", "best_test_accuracy"]
        return invent(settings, **dict.fromkeys(accuracies, 0.6 if flattered else 0.5))

    results = desk_results("comparison", make, arms=["jh", "sam", "weight-decay"])
    assert list(rivals.questions(results, 0.2)[1].differences) == ["JH against SAM, 20% noise"]


def test_runs_with_augmentation_do_not_rank_the_rivals_without_it():
    def make(settings):
        accuracy = 0.7 if settings.augment else 0.6 if settings.sam_radius else 0.5
        return invent(settings, validation_accuracy=accuracy)

    results = desk_results("comparison", make)
    assert list(rivals.questions(results, 0.2)[1].differences) == ["JH against SAM, 20% noise"]


def test_with_augmentation_weight_decay_is_a_rival_only_where_it_is_planned():
    results = desk_results("comparison")
    clean, noisy = (list(rivals.questions(results, n)[-1].differences) for n in (0.0, 0.2))
    assert clean == ["Best JH against Baseline, clean labels"]
    assert noisy == ["Best JH (J every 4) against Weight decay, 20% noise"]


def test_a_partial_verdict_says_so_and_names_what_it_lacks():
    text = claim(UP, ABSENT, DIVERGED)._repr_markdown_()
    assert "so far, with 2 of 3 comparisons run" in text
    assert "| case 0 | +2.1 (+1.9\u00a0to\u00a0+2.3) |" in text
    assert "| case 2 | diverged |" in text
    assert text.endswith("Not yet run: case 1.")
    assert "so far" not in claim(UP, UP)._repr_markdown_()
    assert repr(claim(UP, ABSENT)) == "It helps. Reproduced so far."
    assert repr(claim(UP, UP)) == "It helps. Reproduced."
    assert repr(claim(ABSENT, ABSENT)) == "It helps. Not yet run."


def test_with_every_cell_the_gains_are_paired_and_no_run_counts_twice():
    results = desk_results("label-noise")
    found = gains(results, "jh")
    assert list(found) == list(conditions(results))
    assert len(found) == 5
    assert "batch size 64, longer training" not in found
    for gain in found.values():
        assert gain.values == pytest.approx((3.0, 3.1, 3.2))
    judged = Claim("JH helps.", found)
    assert judged.verdict == "reproduced"
    # All learning rates tie, so the smallest is selected.
    assert "† Tuning chose the largest or smallest" in judged._repr_markdown_()
    text = overview(results)
    assert "10 of 10 results" in text
    assert results.digest in text
    assert "Not yet complete" not in text
    rows = [line.split(" | ") for line in text.replace("\u00a0", " ").splitlines() if "|" in line]
    assert len(rows) == 2 + 10
    assert rows[-1][:2] == ["| JH, batch 1024, 160 epochs", "53.1 ± 10.1"]
    assert rows[-1][3] == "learning rate 0.001†, strength 0.0002 |"


def test_missing_and_diverged_cells_are_named_and_give_no_number():
    def make(settings):
        return diverged(settings) if settings.sam_radius and settings.seed else planted(settings)

    results = desk_results("controls", make, arms=["baseline", "sam", "early-stopping"])
    assert measured(results, "jh") - measured(results, "baseline") == Estimate()
    assert math.isnan(measured(results, "sam").mean)
    text = overview(results, {"J": ("train_J", 1)}).replace("\u00a0", " ")
    rows = {line.split(" | ")[0][2:]: line.split(" | ")[1:4:2] for line in text.splitlines()}
    assert rows["Baseline"] == ["50.0 ± 10.0", "2.0 ± 0.0"]
    assert rows["SAM"] == ["diverged", "diverged"]
    assert rows["Early stopping"][1] == ""
    timed = overview(results, {"time": ("cpu_seconds", 60)}).replace("\u00a0", " ")
    [row] = [line for line in timed.splitlines() if line.startswith("| Early stopping")]
    assert row.split(" | ")[3] == "60.0 ± 0.0"
    assert "**Not yet complete:** “JH”, “Weight decay”, “J without H”" in text


def test_without_records_there_is_no_table():
    text = overview(desk_results("weights", None))
    assert "|" not in text
    assert "every method at batch size 1024" in text


@pytest.mark.parametrize("where", [{"arm": "jh"}, {"arm": "hj", "batch_size": 64}])
def test_a_cell_that_is_ambiguous_or_not_in_the_plan_is_an_error(where):
    with pytest.raises(InputError, match="not one"):
        measured(desk_results("batch-size", None), **where)
