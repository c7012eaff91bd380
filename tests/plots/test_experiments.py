import matplotlib.pyplot as plt
import numpy as np
import pytest

from pacutils import plots
from pacutils.experiments import ExperimentResults, shipped_results
from pacutils.experiments.plan.definitions import EXPERIMENTS, experiment_cells
from tests.experiments.invented import FINGERPRINT, diverged, invent, play

PLOTS = [
    plots.plot_accuracy,
    plots.plot_tuning,
    plots.plot_learning_curves,
    plots.plot_jensen_gaps,
    plots.plot_accuracy_against_cost,
]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def desk_results(name, make=invent, **narrowing):
    records = play(experiment_cells(name, "desk", **narrowing), make) if make else {}
    cells = experiment_cells(name, "desk")
    return ExperimentResults(name, cells, records.get, data="invented", fingerprint=FINGERPRINT)


def note(figure):
    return " ".join(figure.get_supxlabel().split())


def test_points_and_bars_are_the_summary_and_a_missing_size_is_named():
    results = desk_results("label-noise", batch_sizes=[256, 1024])
    figure = plots.plot_accuracy(results)
    lines = {line.get_label(): line for line in figure.axes[0].containers}
    points, (lower, _), _ = lines["JH, longer training"]
    rows = results.summary.query("arm == 'jh' and schedule == 'long'").sort_values("batch_size")
    mean, spread = 100 * rows["test_accuracy"], 100 * rows["test_std"]
    np.testing.assert_allclose(points.get_ydata().astype(float), [np.nan, *mean])
    np.testing.assert_allclose(lower.get_ydata().astype(float), [np.nan, *(mean - spread)])
    early = {line.get_label(): line for line in figure.axes[1].containers}["JH, longer training"][0]
    np.testing.assert_allclose(
        early.get_ydata()[1:].astype(float), 100 * rows["early_stopped_accuracy"]
    )
    assert "Not yet complete: batch size 64." in note(figure)


def test_an_arm_without_a_result_keeps_its_row_and_says_why():
    def make(settings):
        return diverged(settings) if settings.sam_radius else invent(settings)

    figure = plots.plot_accuracy(desk_results("controls", make, arms=["jh", "sam"]))
    axes = figure.axes[0]
    rows = [label.get_text() for label in axes.get_yticklabels()]
    written = {rows[text.get_position()[1]]: text.get_text() for text in axes.texts}
    assert written == dict.fromkeys(set(rows) - {"JH"}, "not yet run") | {"SAM": "diverged"}
    assert "Diverged: SAM." in note(figure)


def test_the_cost_of_each_arm_is_drawn_in_the_panel_of_its_noise():
    def make(settings):
        return invent(settings, cpu_seconds=6.0 * settings.epochs)

    results = desk_results("comparison", make, arms=["baseline"])
    for axes, noise in zip(plots.plot_accuracy_against_cost(results).axes, (0, 0.2), strict=True):
        rows = results.summary.query(f"noise == {noise}")
        drawn = np.array([bars[0].get_xydata()[0] for bars in axes.containers])
        np.testing.assert_allclose(
            drawn.T, [rows["epochs"] / 10, 100 * rows["early_stopped_accuracy"]]
        )
        assert [bars[0].get_marker() for bars in axes.containers] == ["o", "s"]


def test_a_level_of_noise_without_results_gets_no_panel_of_cost():
    cells = experiment_cells("comparison", "desk")
    records = play([cell for cell in cells if cell.noise], invent)
    results = ExperimentResults(
        "comparison", cells, records.get, data="invented", fingerprint=FINGERPRINT
    )
    [axes] = plots.plot_accuracy_against_cost(results).axes
    assert axes.get_title() == "20% noise"


def test_the_picture_of_cost_has_one_baseline_a_schedule_and_no_placebo():
    results = desk_results("comparison")
    plain = ["Baseline", "Weight decay", "J every 4", "JH", "SAM"]
    clean, noisy = plots.plot_accuracy_against_cost(results).axes
    assert [bars.get_label() for bars in clean.containers] == [*plain, "Baseline", "Best JH"]
    assert [bars.get_label() for bars in noisy.containers][:6] == [*plain, "Baseline"]


def test_the_picture_of_cost_keeps_every_batch_size():
    results = desk_results("batch-size")
    [axes] = plots.plot_accuracy_against_cost(results).axes
    assert len(axes.containers) == len(results.cells) > 2


def test_the_twin_tuned_for_its_best_epoch_stands_for_the_baseline_in_the_picture_of_cost():
    results = shipped_results("comparison")
    twin = results.summary.set_index("arm").loc["early-stopping"]
    first = plots.plot_accuracy_against_cost(results).axes[-1].containers[0]
    assert first.get_label() == "Baseline"
    assert first[0].get_xydata()[0] == pytest.approx(
        [twin["scaled_cpu_seconds"] / 60, 100 * twin["early_stopped_accuracy"]]
    )


def test_a_method_keeps_its_colour_and_shares_it_with_no_other_in_a_figure():
    seen = {}
    for name in EXPERIMENTS:
        arms = {cell.arm for cell in experiment_cells(name, "desk")} | {"penalty"}
        colors = plots.method_colors(sorted(arms))
        assert len(set(colors.values())) == len(arms)
        assert all(seen.setdefault(arm, color) == color for arm, color in colors.items())
    lines = plots.plot_learning_curves(desk_results("controls", arms=["sam"])).axes[0].lines
    assert [line.get_color() for line in lines] == [seen["sam"]]


def test_the_tuning_has_two_panels_a_setting_and_rings_each_choice():
    results = shipped_results("comparison", noise=0.0)
    rates, others, *augmented = plots.plot_tuning(results).axes
    assert len(augmented) == 2
    chosen = results.summary.query("schedule == 'fixed' and arm != 'placebo'")
    rings = [[line.get_xdata()[0] for line in axes.lines[1::2]] for axes in (rates, others)]
    assert rings == [list(chosen["learning_rate"]), [1] * (len(chosen) - 1)]


def test_the_jensen_gaps_are_means_over_seeds():
    results = desk_results("controls", arms=["jh"])
    panels = plots.plot_jensen_gaps(results).axes
    drawn = [axes.containers[0][0].get_xdata()[0] for axes in panels]
    assert drawn == pytest.approx(list(results.jensen_gaps.groupby("sigma")["difference"].mean()))


@pytest.fixture(scope="module", params=[None, diverged, invent], ids=["none", "diverged", "some"])
def partial_results(request):
    return desk_results("label-noise", request.param, batch_sizes=[1024])


@pytest.mark.parametrize("plot", PLOTS)
def test_every_figure_draws_and_names_scale_data_and_what_is_missing(plot, partial_results):
    figure = plot(partial_results)
    figure.draw_without_rendering()
    assert "desk scale, invented" in figure.get_suptitle()
    assert "Not yet complete" in note(figure)
