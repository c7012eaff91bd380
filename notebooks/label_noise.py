# %% [markdown]
# (label-noise)=
# # Label noise
#
# Replace a fifth of the training labels by wrong ones, and a large network will learn those too. It
# learns the real patterns first and the exceptions later {cite:p}`arpit2017`. To give one image another
# label than its neighbours, the scores must change sharply, and we may expect that to show in $J$ and
# $H$. So a penalty that never sees a label might still stop a network from learning the wrong ones. The
# paper's Figure 4 reports larger gains here than with clean labels. Do we find them?
#
# ## Choosing without clean labels
#
# There are $C=10$ classes. With probability $\rho=0.2$, a label moves to one of the other $C-1$, chosen
# uniformly. This happens to the training **and the validation** labels. Only the test labels stay clean,
# and no choice may look at them. Can wrong labels select the right network?
#
# Take a network with the accuracy $a$ on clean labels, and an image that it was not trained on. A right
# prediction matches the noisy label if that stayed put. A wrong one matches if the label happened to
# move to it. So the expected accuracy on noisy labels is
#
# $$
# \tilde a=(1-\rho)\,a+\frac\rho{C-1}\,(1-a).
# $$ (eq-noisy-accuracy)
#
# At our $\rho$ this is a rising line in $a$, so noisy validation ranks networks correctly on average. It
# also gives a ceiling: even a perfect classifier expects only $1-\rho$. A network that scores clearly more
# on its *training* labels has memorised wrong ones. One that scores less may have too, so each run also
# counts the share of the wrong training labels that it fits.
#
# ## Watching a network memorise
#
# Before we train, here is what a network is given. The digits are small grey images, and CIFAR-10 is the
# same kind of data with colour photographs of ten kinds of animals and vehicles.

# %%
import math
import os
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import Markdown, display

from pacutils.experiments import RunSettings, run_experiment, shipped_results, train
from pacutils.experiments.claims import (
    EARLY_STOPPED,
    FINAL,
    measurement_table,
    overview,
    paper,
    pooled,
    trial_table,
)
from pacutils.experiments.data import load_digits
from pacutils.plots import (
    COLORS,
    glue,
    plot_accuracy,
    plot_learning_curves,
    plot_tuning,
    use_style,
)

use_style()
NOISE, CLASSES = 0.2, 10


def noisy_accuracy(clean, noise=NOISE):
    return (1 - noise) * clean + noise / (CLASSES - 1) * (1 - clean)


# %% mystnb={"figure": {"caption": "Twenty-four digits with 20% label noise. A wrong label is marked here, and nothing marks it for the network.", "name": "fig-noisy-digits"}, "image": {"alt": "A grid of small handwritten digits, each under its label. About a fifth of the labels are wrong, and are shown in red beside the true one."}} tags=["hide-input"]
digits, rng = load_digits(), np.random.default_rng(1)
figure, grid = plt.subplots(4, 6, figsize=(5, 4.2))
for axes, row in zip(grid.flat, rng.permutation(len(digits.train_labels)), strict=False):
    true = digits.train_labels[row]
    axes.imshow(digits.train_images[row].squeeze(), cmap="gray_r")
    axes.set(xticks=[], yticks=[], title=true)
    if rng.random() < NOISE:
        wrong = (true + rng.integers(1, CLASSES)) % CLASSES
        axes.set_title(f"{wrong}, not {true}", color=COLORS["red"], fontweight="bold")
plt.show()

# %% [markdown]
# We train on such digits twice, without JH and with it. For each run we print the share of the wrong
# training labels that it has fitted, its accuracy on the clean test labels and on the noisy validation
# labels, and what equation {eq}`eq-noisy-accuracy` predicts for the latter.

# %% tags=["nbval-ignore-output"]
runs = {}
print("          fitted  test  validation  predicted")
for name, strength in {"baseline": 0, "JH": 1e-3}.items():
    settings = RunSettings.at_scale(
        "smoke", noise=NOISE, batch_size=128, epochs=25, strength=strength
    )
    runs[name] = run = train(settings, load_digits())
    print(
        f"{name:8}  {run.measurements['wrong_labels_fitted']:6.0%}  {run.test_accuracy:4.0%}  "
        f"{run.validation_accuracy:10.0%}  {noisy_accuracy(run.test_accuracy):9.0%}"
    )

# %%
fitted = {name: run.measurements["wrong_labels_fitted"] for name, run in runs.items()}
assert fitted["baseline"] > fitted["JH"] + 0.1
assert runs["JH"].test_accuracy > runs["baseline"].test_accuracy + 0.02
for run in runs.values():
    # Three standard errors, with 256 validation and 360 test images.
    assert abs(run.validation_accuracy - noisy_accuracy(run.test_accuracy)) < 0.1

# %% mystnb={"figure": {"caption": "Memorising, and not. The baseline's training accuracy keeps rising, and its validation accuracy pays for it. With JH both level off. Smoke scale, digits, one seed.", "name": "fig-memorising"}, "image": {"alt": "Accuracy on noisy labels against the epoch. The baseline's training curve crosses a line at 80% while its validation curve falls. The curves of JH stay below the line."}} tags=["hide-input"]
figure, panels = plt.subplots(1, 2, figsize=(5.4, 3.4), sharey=True)
for axes, part, title in zip(
    panels, ("train", "validation"), ("training", "validation"), strict=True
):
    for (name, run), color in zip(runs.items(), ("grey", "blue"), strict=True):
        curve = 100 * np.array(run.curves[f"{part}_accuracy"])
        axes.plot(range(1, len(curve) + 1), curve, color=COLORS[color], label=name)
    axes.axhline(100 * (1 - NOISE), color="black", linestyle=":", linewidth=1, label=r"$1-\rho$")
    axes.set(xlabel="epoch", title=title, ylim=(40, 90))
panels[0].set(ylabel="accuracy on noisy labels (%)")
panels[0].legend(loc="lower right")
plt.show()

# %% [markdown]
# JH fits far fewer of the wrong labels, and gains on the clean test set. The validation accuracy
# follows the prediction within its sampling error.
#
# This is one seed on an easy task, with settings that we chose to show the effect. Above all, nobody
# tuned the baseline.
#
# (noise-on-all-of-cifar)=
# ## On all of CIFAR-10
#
# The network, the batch sizes and the tuning are {ref}`those with clean labels <all-of-cifar>`. Each
# {term}`seed` draws its own wrong labels, and the baseline and JH see the same ones.
#
# `pacutils run label-noise --scale full` repeats these runs. So does the next cell, if the environment
# variable `PACUTILS_SCALE` is `full`. A result is shown only when its settings are chosen and it has all three
# seeds.

# %%
at_full = (
    run_experiment if os.environ.get("PACUTILS_SCALE") else partial(shipped_results, scale="full")
)
results = at_full("label-noise")
FITTED = {"wrong labels fitted, %": ("wrong_labels_fitted", 100)}
Markdown(f"{overview(results, FITTED)}\n\n{trial_table(results)}")

# %% mystnb={"figure": {"caption": "Accuracy on clean test labels after training on all of CIFAR-10 with 20% wrong ones, after the paper's Figure 4. The lower panel takes each run at its best validation epoch.", "name": "fig-label-noise-full"}, "image": {"alt": "Test accuracy with error bars against the batch size. The table above has the numbers."}} tags=["hide-input"]
if len(results.summary):
    plot_accuracy(results)
    plt.show()

# %% tags=["hide-input"]
if len(results.summary):
    display(Markdown(measurement_table(results)))
display(*(claim for claim in paper.figure_4(results, at_full("batch-size")) if claim.run))

# %% [markdown]
# **The baseline memorises.** At every batch size it fits over 99.9% of the wrong training labels. On average it ends
# {glue:text}`full_noise_cost` points below its test accuracy with clean labels, and {term}`early stopping` closes about half of that gap.
#
# **JH prevents most of the memorising, and beats early stopping.** At each batch size it fits on average under {glue:text}`full_jh_fitted`% of the wrong labels. Averaged over
# the batch sizes, it gains {glue:text}`full_noisy_gain` points at the last epoch, and {glue:text}`full_noisy_early_gain` when both runs stop early.
# As tuned, both gains are clear at each size. The intervals cover the seeds, and not the tuning.
#
# **The gain is larger than with clean labels,** as the paper says: by {glue:text}`full_extra_gain` points at the last epoch, and by
# {glue:text}`full_extra_early_gain` stopped early. The second is fragile. Size by size it is clear only at 4096, and two near ties in tuning
# favour it: the baseline's rate below, and the strength with clean labels.
#
# **Whether the gain grows with the batch size is undecided.** It is {glue:text}`full_noisy_growth` points larger at 4096 than at 256,
# and {glue:text}`full_noisy_early_growth` stopped early.
#
# Four things limit these findings.
#
# - **We tune at the last epoch, which can handicap early stopping.** At 4096 tuning at the best epoch gives the same rate. At 256 it
#   gives 0.01, which lost to 0.0215 at the last epoch by five of the 5,000 validation images. With the baseline at 0.01, JH's lead on the tuned
#   seed, both stopped early, falls from {glue:text}`full_lead_as_tuned` to {glue:text}`full_lead_retuned` points. That baseline also beats JH's run at batch size 4096.
#   JH was not rerun at 0.01.
# - **The baseline's search is local.** At 4096 it tried rates from 0.01 to 0.046.
#   The lowest of the paper's range, 0.001, memorises too: one run ends at {glue:text}`full_slow_validation`% on validation, against the chosen rate's
#   {glue:text}`full_chosen_validation`%. We have not tried the highest, 0.1, or any below the range.
# - **The strength matters.** At 4096 it is an inner peak of its search. On the seed that we tuned on, a factor of 2.2 either way
#   costs over five points of validation accuracy at the last epoch. At 256, validation accuracy rose at every step up to
#   0.0005, where the paper's range ends, so a still stronger penalty may do better. Nothing was tuned at 1024 itself.
# - **We chose the network after seeing JH gain on it,** with wrong labels too. Weight decay and the other
#   {ref}`rivals <worth-it>` have not been run at this scale.
#
# (noise-at-desk)=
# ## On a quarter of CIFAR-10
#
# At {ref}`the desk scale <batch-size-at-desk>`, two choices may flatter JH.
#
# **The learning rates stay in the paper's range.** We try its ends and its middle: 0.001, 0.01 and 0.1.
# One way not to memorise is to learn so slowly that training ends first. In earlier runs at the largest
# batch size, a rate below that range did better for the baseline, and we knew this when we chose the three.
# This chapter repeats the paper's steps, and slow learning is {ref}`a rival of its own <noisy-controls>`.
#
# **Longer training keeps the settings chosen for 40 epochs.** A rate that was slow enough for those may
# memorise in 160. So these runs are no fair test of the paper's claims about longer training, which we mark
# as *not tested*.

# %%
desk = shipped_results("label-noise")
Markdown(overview(desk, FITTED))

# %% mystnb={"figure": {"caption": "Accuracy on clean test labels after training with 20% wrong ones at the desk scale, after the paper's Figure 4. The lower panel takes each run at its best validation epoch, where the baseline comes much closer to JH.", "name": "fig-label-noise"}, "image": {"alt": "Test accuracy with error bars against the batch size, for the baseline and JH. The table above has the numbers."}} tags=["hide-input"]
plot_accuracy(desk)
plt.show()

# %% [markdown]
# Here are the same networks' loss on clean test labels, the two terms J and H of the penalty on test
# images, and the theory's {term}`price` Ω at σ = 0.003.

# %% tags=["hide-input"]
Markdown(measurement_table(desk))

# %% mystnb={"figure": {"caption": "The same runs, epoch by epoch, on noisy labels. Memorising shows as a training curve that rises while the validation curve falls. Curves that level off together belong to a network that has fitted too little.", "name": "fig-label-noise-curves"}, "image": {"alt": "Training and validation accuracy against the epoch for the baseline and JH, with one row for each batch size."}} tags=["hide-input"]
plot_learning_curves(desk)
plt.show()

# %% mystnb={"figure": {"caption": "The tuning, on noisy validation labels. A ring marks the chosen value.", "name": "fig-label-noise-tuning"}, "image": {"alt": "Validation accuracy against the baseline's learning rate and against the strength of JH, at each batch size."}} tags=["hide-input"]
plot_tuning(desk)
plt.show()

# %% [markdown]
# Our copy of the paper has no numbers for Figure 4, so its claims come from the text. Each is judged by
# {ref}`a paired interval <verdict-rule>`. The second also needs the runs with clean labels.

# %% tags=["hide-input"]
claims = paper.figure_4(desk, shipped_results("batch-size"))
display(*claims[:2])

# %% [markdown]
# Compare the two columns. The baseline peaks early and then memorises, so by the last epoch it has thrown
# away much of what it had. JH lessens that, but so does {term}`early stopping`. A gain is left, no larger
# than on clean labels as far as we can tell. Every setting here is the largest or smallest on offer.
#
# The other four claims are about longer training. The paper makes the second for clean and noisy labels
# together, and this is the noisy half. The third is our reading of its main exception, a JH run of 40
# epochs that did unusually well, and the second leaves that run out. For the last it names no method, so we
# pool the two.

# %% tags=["hide-input"]
display(*claims[2:])

# %% [markdown]
# The paper conjectures that its exception is early stopping in disguise: the run ends before it can
# memorise. Our runs fit that. At the largest batch size, longer training learns nearly every wrong label,
# with JH and without, and stopping early wins almost all of the loss back.
#
# ## What to remember
#
# :::{admonition} Take home
# :class: tip
#
# - On all of CIFAR-10 with 20% wrong labels, JH gains {glue:text}`full_noisy_gain` points at the last
#   epoch, far more than on clean labels. We chose the network after seeing it gain.
# - When both stop early it gains {glue:text}`full_noisy_early_gain`. At batch size 256, retuning only the baseline's rate for
#   early stopping halved the lead on one seed.
# - On a quarter of CIFAR-10 JH gains {glue:text}`noisy_gain`, and {glue:text}`noisy_early_gain` when both stop early, which is
#   about as much as on clean labels. With wider tuning and both stopped early, {ref}`worth-it` finds no clear gain.
# - Under uniform noise, accuracy on noisy labels is a rising line in the clean accuracy. Tuning needs
#   no clean labels.
# - A training accuracy clearly above $1-\rho$ means that wrong labels have been memorised. JH can lessen
#   that without seeing a label. A small learning rate can too, though our one run at 0.001 on all of CIFAR-10 memorised.
# :::

# %% tags=["hide-input"]
full, clean = (shipped_results(name, scale="full") for name in ("label-noise", "batch-size"))
means, clean_means = (
    100 * each.runs.groupby(["arm", "batch_size"]).mean(numeric_only=True) for each in (full, clean)
)
baselines = means.loc["baseline"]
noise_cost = clean_means.loc["baseline"][FINAL] - baselines[FINAL]
assert len(baselines) == 3 and (baselines["wrong_labels_fitted"] > 99.9).all()
assert (baselines.loc[[256, 1024], "wrong_labels_fitted"] == 100).all()
assert ((baselines[EARLY_STOPPED] - baselines[FINAL]) / noise_cost).between(0.4, 0.6).all()

helps, helps_more = paper.figure_4(full, clean)[:2]
gain, early_gain, extra, early_extra = (
    pooled(each.values())
    for claim in (helps, helps_more)
    for each in (claim.differences, claim.stopped_early)
)
clear = [extra, early_extra, *helps.differences.values(), *helps.stopped_early.values()]
assert all(each.interval[0] > 0 for each in clear)
assert [each.interval[0] > 0 for each in helps_more.stopped_early.values()] == [False, False, True]
growth, early_growth = (
    each["batch size 4096"] - each["batch size 256"]
    for each in (helps.differences, helps.stopped_early)
)
assert all(each.interval[0] < 0 < each.mean for each in (growth, early_growth))
trials = full.trials.query("arm == 'jh' and batch_size == 4096").sort_values("strength")
weaker, chosen, stronger = trials["validation_accuracy"]
assert chosen - max(weaker, stronger) > 0.05
trials = full.trials.query("arm == 'jh' and batch_size == 256").sort_values("strength")
assert trials["validation_accuracy"].is_monotonic_increasing and trials["strength"].max() == 0.0005
by_rate = {
    run.settings.learning_rate: run
    for run in shipped_results("controls", scale="full").finished
    if run.settings.seed == run.settings.strength == 0
}
assert sorted(by_rate) == [0.001, 0.01, 0.0215, 0.0464]
assert max(by_rate, key=lambda rate: by_rate[rate].best_validation_accuracy) == 0.0215
assert by_rate[0.001].measurements["wrong_labels_fitted"] > 0.9

small = {
    run.settings.learning_rate: run
    for run in full.finished
    if run.settings.batch_size == 256 and run.settings.seed == run.settings.strength == 0
}
assert round(5000 * (small[0.0215].validation_accuracy - small[0.01].validation_accuracy)) == 5
assert max(small, key=lambda rate: small[rate].best_validation_accuracy) == 0.01
jh_early = full.runs.query("arm == 'jh' and seed == 0").set_index("batch_size")[EARLY_STOPPED]
as_tuned, retuned = (jh_early[256] - small[rate].best_test_accuracy for rate in (0.0215, 0.01))
assert 0.4 < retuned / as_tuned < 0.6 and small[0.01].best_test_accuracy > jh_early[4096]
glue(
    full_noise_cost=round(noise_cost.mean()),
    full_noisy_growth=growth.as_difference(),
    full_noisy_early_growth=early_growth.as_difference(),
    full_lead_as_tuned=f"{100 * as_tuned:.1f}",
    full_lead_retuned=f"{100 * retuned:.1f}",
    full_slow_validation=f"{100 * by_rate[0.001].validation_accuracy:.1f}",
    full_chosen_validation=f"{100 * by_rate[0.0215].validation_accuracy:.1f}",
    full_jh_fitted=math.ceil(means.loc["jh"]["wrong_labels_fitted"].max()),
    full_noisy_gain=gain.as_difference(),
    full_noisy_early_gain=early_gain.as_difference(),
    full_extra_gain=extra.as_difference(),
    full_extra_early_gain=early_extra.as_difference(),
    noisy_gain=pooled(claims[0].differences.values()).as_difference(),
    noisy_early_gain=pooled(claims[0].stopped_early.values()).as_difference(),
)

# %% [markdown]
# ## Exercises
#
# :::{exercise}
# :label: exercise-noise-limit
#
# One network is two points better than another on clean labels. How far ahead is it on noisy ones? At
# what $\rho$ does noisy validation stop working?
# :::
#
# :::{solution-start} exercise-noise-limit
# :class: dropdown
# :::
#
# The slope of equation {eq}`eq-noisy-accuracy` is $1-\rho C/(C-1)$. It vanishes at $\rho=(C-1)/C$, where
# the noisy label is uniform and says nothing. Beyond that, validation prefers the worse network.

# %%
for noise in (0.2, 0.5, 0.8, 0.95):
    lead = 100 * (noisy_accuracy(0.62, noise) - noisy_accuracy(0.60, noise))
    assert np.isclose(lead, 2 * (1 - noise * CLASSES / (CLASSES - 1)))
    print(f"noise {noise:4}: {lead:+.2f} points")

# %% [markdown]
# :::{solution-end}
# :::
#
# :::{exercise}
# :label: exercise-loss-floor
#
# Accuracy has a ceiling, and cross-entropy has a floor. Find the lowest expected loss on noisy labels
# that a network can have on new images. Which of our two runs on the digits went clearly below it in
# training?
# :::
#
# :::{solution-start} exercise-loss-floor
# :class: dropdown
# :::
#
# The best prediction is the law of the noisy label, and its loss is that law's entropy,
# $-(1-\rho)\ln(1-\rho)-\rho\ln\frac\rho{C-1}$. The baseline's training loss is far lower, which only
# memorising can explain.

# %% tags=["nbval-ignore-output"]
floor = -(1 - NOISE) * np.log(1 - NOISE) - NOISE * np.log(NOISE / (CLASSES - 1))
losses = {name: run.measurements["train_loss"] for name, run in runs.items()}
for name, loss in {"floor": floor, **losses}.items():
    print(f"{name:8}   {loss:.2f}")

# %%
assert losses["baseline"] < floor - 0.15 < losses["JH"]

# %% [markdown]
# :::{solution-end}
# :::
