# %% [markdown]
# (batch-size)=
# # Batch size
#
# Large batches make good use of a GPU, and often end in a worse network. One explanation is that the
# noise of small batches steers training away from sharp minima. If so, a penalty on sharpness might
# make up for the missing noise. The paper names no cause, but its Figure 3 does report that JH loses less
# than the baseline as the batch grows. There is also a duller explanation: in the same number of epochs,
# a large batch takes fewer steps. How can an experiment tell the two apart? And how carefully must JH be
# estimated, which is the question of the paper's Table 1?
#
# ## Epochs or steps?
#
# With $n$ examples and batches of $B$, an epoch has $\lceil n/B\rceil$ steps. The paper trains for two
# lengths, starting from its smallest batch size $B_0$:
#
# | length | epochs | steps, as $B$ grows |
# | --- | --- | --- |
# | fixed | $40$ | fall like $1/B$ |
# | longer training | $40\sqrt{B/B_0}$ | fall like $1/\sqrt B$ |
#
# Neither keeps the number of steps. To see how much that matters, we train the {term}`baseline`, with no
# penalty, on small images of digits. There the fixed length is 8 epochs and $B_0=64$. At four times that
# batch size we try both lengths, and a third that does keep the steps. The table ends with each run's
# training loss and test accuracy.

# %%
import math
import os
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import Markdown, display
from scipy import stats

from pacutils.experiments import RunSettings, run_experiment, shipped_results, train
from pacutils.experiments.claims import (
    EARLY_STOPPED,
    FINAL,
    MEANINGFUL,
    across_scales,
    gains,
    markdown_table,
    measured,
    measurement_table,
    overview,
    paper,
    pooled,
    trial_table,
)
from pacutils.experiments.data import load_digits
from pacutils.plots import COLORS, glue, plot_accuracy, plot_learning_curves, use_style

use_style()

# %% tags=["nbval-ignore-output"]
PLANS = {"small batch": (64, 8), "fixed": (256, 8), "longer": (256, 16), "equal steps": (256, 32)}

runs = {}
print("run          batch  epochs  steps  loss  test")
for name, (size, epochs) in PLANS.items():
    settings = RunSettings.at_scale("smoke", batch_size=size, epochs=epochs)
    runs[name] = run = train(settings, load_digits())
    steps, loss = epochs * 512 // size, run.measurements["train_loss"]
    print(f"{name:11}  {size:5}  {epochs:6}  {steps:5}  {loss:4.2f}  {run.test_accuracy:4.0%}")

# %%
losses = {name: run.measurements["train_loss"] for name, run in runs.items()}
assert losses["fixed"] > 1.5 * losses["longer"]
assert losses["longer"] > 1.5 * max(losses["small batch"], losses["equal steps"])

# %% mystnb={"figure": {"caption": "The same four runs on two clocks. By the epoch, the large batch looks slow. By the step, it has just been stopped early. Smoke scale, digits, one seed.", "name": "fig-two-clocks"}, "image": {"alt": "Training loss against the epoch and against the step. Against the epoch the small batch falls fastest. Against the step the four curves start close together, and those with fewer steps level off higher."}} tags=["hide-input"]
figure, (by_epoch, by_step) = plt.subplots(2, 1, figsize=(5, 5.2), sharey=True)
for (name, run), color in zip(runs.items(), ("grey", "red", "orange", "blue"), strict=True):
    curve = run.curves["train_loss"]
    middles = np.arange(len(curve)) + 0.5  # each value is a mean over its epoch
    by_epoch.semilogy(middles, curve, color=COLORS[color], label=name)
    by_step.semilogy(middles * 512 / run.settings.batch_size, curve, color=COLORS[color])
by_epoch.set(xlabel="epoch", ylabel="training loss")
by_step.set(xlabel="step", ylabel="training loss")
by_epoch.legend()
plt.show()

# %% [markdown]
# At the fixed length the large batch has not even fitted its training set. Longer training goes
# part of the way, and with equal steps the handicap is gone. So a lower test accuracy at a large batch
# size need not have anything to do with sharpness. Two signs point to a lack of steps: longer training
# wins accuracy back, or the *training* accuracy has fallen too. Their absence does not prove sharpness
# guilty, since longer training is still short of steps.
#
# (all-of-cifar)=
# ## On all of CIFAR-10
#
# The `full` {term}`scale` has the paper's data: 45,000 of the official images at 32×32 to train on, and
# 5,000 to validate on. It has the paper's optimiser and 40 epochs, and three of its five batch sizes.
# Three things are ours.
#
# - **The network.** The paper gives its layers, but no widths and no pooling. Ours has 32, 64 and 96
#   channels and 402,538 weights, and halves the side by strides. We picked it because a CPU can train it.
#   In trials whose test accuracies we saw, JH gained. In Table 1's setting its baseline ends {glue:text}`table_below` points below the paper's.
#   {ref}`A wider network <full-size>`, which we tried first, showed no gain in one pair of runs.
# - **The {term}`tuning`.** A search starts near those trials and steps by a factor of about 2.2, until
#   neither neighbour does better on validation or the paper's range ends. It finds the baseline's learning rate
#   first, and then JH's {term}`strength`. Batch size 1024 takes the geometric mean of the choices at 256
#   and 4096.
# - **The estimator** of JH is {ref}`our cheaper one <estimating-jh>`, with one {term}`probe`.
#
# `pacutils run batch-size --scale full` repeats these runs. So does the next cell, if the environment
# variable `PACUTILS_SCALE` is `full`. A result is shown only when its settings are chosen and it has all three
# {term}`seeds <seed>`.

# %%
at_full = (
    run_experiment if os.environ.get("PACUTILS_SCALE") else partial(shipped_results, scale="full")
)
results = at_full("batch-size")
Markdown(f"{overview(results)}\n\n{trial_table(results)}")

# %% mystnb={"figure": {"caption": "Test accuracy against the batch size with clean labels on all of CIFAR-10, after the paper's Figure 3. The lower panel takes each run at its best validation epoch.", "name": "fig-batch-size-full"}, "image": {"alt": "Test accuracy with error bars against the batch size. The table above has the numbers."}} tags=["hide-input"]
if len(results.summary):
    plot_accuracy(results)
    plt.show()

# %% tags=["hide-input"]
if len(results.summary):
    display(Markdown(measurement_table(results)))
display(*(claim for claim in paper.figure_3(results) if claim.run))

# %% [markdown]
# **At batch size 4096, JH helps.** It gains {glue:text}`full_gain` points at the last epoch. When both stop early it gains
# {glue:text}`full_early_gain`, which three seeds leave undecided.
#
# **At 256 and 1024, its gain is undecided:** {glue:text}`full_small_gain` and {glue:text}`full_middle_gain` points at the last epoch,
# and about the same stopped early. At 1024 one seed gains {glue:text}`full_lucky_gain` points, though under 1 on validation, and the other two
# under 0.1. That spread leaves the average over the three sizes undecided too, at {glue:text}`full_average_gain`, although JH ends ahead in all nine pairs.
#
# **The gain is larger at 4096 than at 256,** as in the paper: by {glue:text}`full_growth` points. Stopped early it is larger
# by {glue:text}`full_early_growth`, which only just clears 0. Neither step through 1024 is decided, and two seeds gain less there than at 256.
#
# **JH wins back only part of what the large batch loses.** In 40 epochs, batch size 256 leads 4096 by {glue:text}`full_decline` points
# for the baseline, and by {glue:text}`full_jh_decline` for JH. JH's mean at 4096 is near the baseline's at 1024. The baseline at 256
# leads JH at 4096 by {glue:text}`full_shortfall`.
#
# These runs do not say why the large batch is worse, but the baseline shows neither sign of a lack of steps. At 4096 it fits over 99.99% of its
# training set, and on one seed {ref}`four times the epochs <table-one>` win back little. Our measures of sharpness disagree: at 256, its J and H are about 1.5
# times as large, yet noise on the weights raises its loss less. Both depend on the network's scale. Scores a
# quarter larger would raise J and H that much, and change no prediction.
#
# At every batch size JH more than halves the test loss at the last epoch, and makes J over {glue:text}`full_shrink` times smaller.
# It shrinks the loss and J most at 256, where its mean gain in accuracy is least. On the seed that we tuned on, most of the difference in loss arises after the baseline's
# validation loss has turned upward.
#
# Two things limit these findings.
#
# - **The strength is uncertain.** The baseline's rates at 256 and 4096 are inner peaks, and JH keeps them. But the next larger
#   strength tied on validation at 4096, where the first tried wins, and lost by two of the 5,000 images at 256. At both sizes
#   its one run was 0.6 points better on the test images, so the gains there may be understated. Nothing was tuned at 1024 itself.
# - **We picked this network after seeing JH gain on it,** on the same test images. That may flatter JH, and other networks
#   need not share the gain.
#
# (batch-size-at-desk)=
# ## On a quarter of CIFAR-10
#
# The `desk` scale has a quarter of the images, from a JPEG copy at 16×16, and batches a quarter as large. So
# its runs take as many steps as the paper's, and $B_0$ is 64. Each setting tries three values, by
# {ref}`the paper's steps <experiment-protocol>`.
#
# Longer training is not tuned again here. That may flatter JH, since a baseline that trains for longer has
# more time to overfit at a rate that was not chosen for it. The paper does not say whether it tunes each
# length. So we mark its claims about longer training as *not tested*, and no other verdict draws on them.

# %%
desk = shipped_results("batch-size")
Markdown(overview(desk))

# %% mystnb={"figure": {"caption": "Test accuracy against the batch size with clean labels at the desk scale, after the paper's Figure 3. The lower panel takes each run at its best validation epoch. In the paper, the distance between JH and the baseline grows with the batch size.", "name": "fig-batch-size"}, "image": {"alt": "Test accuracy with error bars against the batch size, for the baseline and JH. The table above has the numbers."}} tags=["hide-input"]
plot_accuracy(desk)
plt.show()

# %% [markdown]
# Accuracy is the least of what JH changes. The next table adds the test loss, the two terms J and H of the
# penalty on test images, and the {term}`price` Ω that the theory charges for removing noise of size
# σ = 0.003 from the weights. {ref}`why-it-helps` asks which of them explains the gain.

# %% tags=["hide-input"]
Markdown(measurement_table(desk))

# %% mystnb={"figure": {"caption": "The same runs, epoch by epoch. A training curve that ends near 100% shows that the run had enough steps to fit its training set. More steps may still help on the test set.", "name": "fig-batch-size-curves"}, "image": {"alt": "Training and validation accuracy against the epoch for the baseline and JH, with one row for each batch size."}} tags=["hide-input"]
plot_learning_curves(desk)
plt.show()

# %% [markdown]
# The baseline fits nearly all of its training set even at the largest batch size, and longer training wins
# little back. So neither sign of a lack of steps is clear here.
#
# These are the paper's claims about Figure 3, each judged by {ref}`a paired interval <verdict-rule>`. For
# the two about the growing batch we compare the smallest size with the largest. The paper makes the last
# claim for clean and noisy labels together, and this is the clean half.

# %% tags=["hide-input"]
display(*paper.figure_3(desk))

# %% [markdown]
# The third verdict can be firmer than the second, because two methods with one seed share much of their
# luck. But it leans on batch size 64, where tuning chose the largest values on offer. From 256 to 1024
# alone it would be undecided.
#
# (table-one)=
# ## How good must the estimate be?
#
# JH sees only $B'=50$ images of a batch, the {term}`sub-batch`. So its cost for each step is constant, and
# its part of the work falls as the batch grows. The price is a noisy gradient, which more probes or a
# larger $B'$ would quieten. The paper's Table 1 tries both, at batch size 4096 for 160 epochs, and gives
# means and standard deviations over three seeds. We ran its first two rows at `full`, with one seed and
# with the learning rate and the strength that were chosen for 40 epochs.

# %% tags=["hide-input"]
TABLE_1 = {
    "baseline": ("Baseline", "78.84 ± 0.21"),
    "jh-50-1": ("50 images, 1 probe", "81.19 ± 0.43"),
    "jh-50-4": ("50 images, 4 probes", "81.46 ± 0.46"),
    "jh-50-16": ("50 images, 16 probes", "81.40 ± 0.18"),
    "jh-256-4": ("256 images, 4 probes", "81.68 ± 0.37"),
    "jh-1024-4": ("1024 images, 4 probes", "81.73 ± 0.11"),
}
table = at_full("estimator-settings")
ours = {arm: measured(table, arm).as_level() for arm in table.cells["arm"]}
rows = [[*theirs, ours.get(arm, "")] for arm, theirs in TABLE_1.items()]
header = ["test accuracy, %", "the paper's", f"ours, at `{table.scale}`"]
Markdown(f"{markdown_table(header, rows)}\n\n{measurement_table(table)}")

# %% [markdown]
# **On this seed, JH gains about as much as in the paper:** {glue:text}`table_gain` points against its +2.35, and {glue:text}`table_early_gain` when both stop
# early. Both of our accuracies lie 2 to 3 points below the paper's, and our JH only draws level with the paper's baseline. A weaker baseline may leave
# more to gain, and we chose this network after seeing JH gain on it. One seed gives no interval, and this is the seed that we
# tuned on, so the pair decides no claim.
#
# **Four times the epochs add under a point** to this seed, for either method, at the last epoch or stopped early. The
# baseline now takes as many steps as at batch size 1024, and still ends {glue:text}`table_behind` points below this seed's run there. So more steps alone did not
# close that gap. Tuning for 160 epochs might narrow it, and could move JH's lead either way.
#
# The `desk` scale tries more rows, at batch size 1024 for 40 epochs. Its larger sub-batches have one probe,
# and every row keeps the strength that was chosen for 50 images and one probe.

# %%
estimators = shipped_results("estimator-settings")
Markdown(overview(estimators))

# %% mystnb={"figure": {"caption": "Test accuracy for each setting of the estimator at the desk scale, after the paper's Table 1.", "name": "fig-estimator-settings"}, "image": {"alt": "Test accuracy with error bars for the baseline and each sub-batch size and number of probes. The table above has the numbers."}} tags=["hide-input"]
plot_accuracy(estimators)
plt.show()

# %% [markdown]
# At this strength no quieter estimate did clearly better, and 16 probes did a little worse than 4. Since every
# row keeps one strength, we cannot tell whether the noise itself helps, or whether a quieter estimate wants
# another strength. So the two claims that compare the rows are *not tested*.

# %% tags=["hide-input"]
display(*paper.table_1(estimators))

# %% [markdown]
# (full-size)=
# ## One try on a wider network
#
# Our first reading of the paper's network, the `paper` scale, has 64, 128 and 196 channels and pools by
# averaging. A run takes hours on a CPU, so we have one of the baseline and one of JH, on 45,000 images of
# the JPEG copy and in bfloat16. **Nothing was tuned.** The settings were fixed beforehand:
#
# - Batch size 1024 for 40 epochs. That is as many steps as the runs of Table 1 take.
# - The learning rate that `desk` chose for as many steps, 0.01.
# - The strength chosen there, divided by 4.2, since this network's JH starts that many times higher.

# %% tags=["hide-input"]
wide = shipped_results("untuned", scale="paper", noise=0.0)
Markdown(f"{across_scales(noise=0.0)}\n\n{measurement_table(wide)}")

# %% mystnb={"figure": {"caption": "The wider network with clean labels, epoch by epoch. One untuned seed each.", "name": "fig-full-size-curves"}, "image": {"alt": "Training and validation accuracy against the epoch, for the baseline and JH."}} tags=["hide-input"]
plot_learning_curves(wide)
plt.show()

# %% [markdown]
# **JH gains no test accuracy here:** {glue:text}`wide_jh`% against the baseline's {glue:text}`wide_baseline`%.
# The penalty did act. J, H and the test loss all fall, though we have not asked how much of the last a
# rescaling of the baseline's scores would give.
#
# This baseline is above even the best JH of Table 1, so there may be less left to gain, and the paper's
# network may well be a smaller one. One seed at one strength neither confirms nor refutes the paper: at
# `desk`'s batch size 256, four times the strength did about as well on validation, and we have not tried that here. Nor does the pair
# show that width matters: at this batch size our small network also gained under 0.1 points on two of three seeds.
#
# ## What to remember
#
# :::{admonition} Take home
# :class: tip
#
# - On all of CIFAR-10 at batch size 4096, without augmentation, JH gains {glue:text}`full_gain` points
#   at the last epoch, on a network that we chose after seeing it gain. Stopped early, the gain is undecided.
#   At 256 and 1024, and on average, it is undecided even at the last epoch.
# - On that network the gain is {glue:text}`full_growth` points larger at batch size 4096 than at 256.
#   But in 40 epochs, the baseline at 256 still leads JH at 4096 by {glue:text}`full_shortfall` points.
# - In one pair of runs at Table 1's 160 epochs, JH gains {glue:text}`table_gain` points against the paper's +2.35, from a
#   baseline {glue:text}`table_below` points lower. With the settings held, the extra epochs add under a point to either method.
# - On a quarter of CIFAR-10 the average gain is clear: {glue:text}`desk_gain` points over three
#   batch sizes, and {glue:text}`desk_early_gain` when both runs stop early.
# - On that quarter the gain grows with the batch size, by {glue:text}`desk_growth` points from the smallest to the largest.
#   That leans on the smallest, where tuning hit its limits.
# - In one untuned pair on a wider network, at batch size 1024, JH cut the test loss and gained no accuracy.
# - At a fixed number of epochs, a larger batch also means fewer steps. Train for longer
#   before you blame sharpness.
# - JH costs the same for each step at any batch size, so it is cheapest where batches are large.
# :::

# %% tags=["hide-input"]
final, early = (gains(desk, "jh", schedule="fixed", column=c) for c in (FINAL, EARLY_STOPPED))
assert (final["batch size 1024"] - final["batch size 256"]).interval[0] < 0

full = shipped_results("batch-size", scale="full")
at_256, at_4096 = (partial(measured, full, batch_size=b, schedule="fixed") for b in (256, 4096))
(helps, worse, faster), span = paper.figure_3(full)[:3], "from 256 to 4096"
decline, shortfall = worse.differences[span], at_256("baseline") - at_4096("jh")
assert decline.interval[0] > 0 and shortfall.interval[0] > 0 and not decline.on_edge
growth, early_growth = faster.differences[span], faster.stopped_early[span]
assert growth.interval[0] > 0 and 0 < early_growth.interval[0] < 0.1
means = full.runs.groupby(["arm", "batch_size"]).mean(numeric_only=True)
baselines = means.loc["baseline"]
small, large = baselines.loc[256], baselines.loc[4096]
assert (small / large)[["test_J", "test_H"]].between(1.4, 1.6).all()
assert (small > large).filter(regex="^gap_(train|test)@").tolist() == [True] * 4
small_gain, middle_gain, gain, small_early_gain, middle_early_gain, early_gain = (
    each[f"batch size {size}"]
    for each in (helps.differences, helps.stopped_early)
    for size in (256, 1024, 4096)
)
for last, stopped in ((small_gain, small_early_gain), (middle_gain, middle_early_gain)):
    assert max(last.interval[0], stopped.interval[0]) < 0 and abs(last.mean - stopped.mean) < 0.2
average_gain = pooled(helps.differences.values())
assert average_gain.interval[0] < 0
for step in (middle_gain - small_gain, gain - middle_gain):
    assert step.interval[0] < 0 < step.mean
each_run = full.runs.set_index(["arm", "batch_size", "seed"])[[FINAL, "validation_accuracy"]]
ahead = 100 * (each_run.loc["jh"] - each_run.loc["baseline"])
*others, lucky_gain = sorted(ahead[FINAL][1024])
assert len(ahead) == 9 and (ahead[FINAL] > 0).all() and (ahead[FINAL][256] > max(others)).all()
assert max(others) < 0.1 and ahead["validation_accuracy"][1024].max() < 1
assert early_gain.interval[0] < 0 < gain.interval[0] and not gain.on_edge
assert at_4096("baseline", column="train_accuracy").mean > 99.99
shrink = (baselines / means.loc["jh"])[["test_loss", "test_J"]]
assert (shrink["test_loss"] > 2).all() and (shrink.idxmax() == 256).all()
assert abs(at_4096("jh").mean - measured(full, "baseline", batch_size=1024).mean) < 0.3
for size, rate, margin in ((256, 0.01, 2), (4096, 0.0215, 0)):
    plain, chosen, stronger = (
        run
        for strength in (0, 4.78e-5, 1.05e-4)
        for run in full.finished
        if (run.settings.batch_size, run.settings.learning_rate) == (size, rate)
        and (run.settings.strength, run.settings.seed) == (strength, 0)
    )
    assert round(5000 * (chosen.validation_accuracy - stronger.validation_accuracy)) == margin
    assert round(100 * (stronger.test_accuracy - chosen.test_accuracy), 1) == 0.6
    apart = np.subtract(plain.curves["validation_loss"], chosen.curves["validation_loss"])
    assert apart[np.argmin(plain.curves["validation_loss"])] < apart[-1] / 2
long = shipped_results("estimator-settings", scale="full")
assert long.runs["seed"].tolist() == [0, 0]
for column in (FINAL, EARLY_STOPPED):
    for arm, short_arm in (("baseline", "baseline"), ("jh-50-1", "jh")):
        short = at_4096(short_arm, column=column).values[0]
        assert 0 <= measured(long, arm, column=column).mean - short <= 1
long_baseline, long_jh = (measured(long, arm).mean for arm in ("baseline", "jh-50-1"))
(table_early_gain,) = gains(long, "jh-50-1", column=EARLY_STOPPED).values()
table_gain, below = long_jh - long_baseline, 78.84 - long_baseline
behind = measured(full, "baseline", batch_size=1024).values[0] - long_baseline
assert abs(table_gain - 2.35) < 0.5 and behind > 2
assert 2 < below < 3 and 2 < 81.19 - long_jh < 3 and abs(long_jh - 78.84) < 0.2
glue(
    table_gain=f"{table_gain:+.2f}",
    table_early_gain=f"{table_early_gain.mean:+.2f}",
    table_below=f"{below:.1f}",
    table_behind=f"{behind:.1f}",
    full_gain=gain.as_difference(),
    full_early_gain=early_gain.as_difference(),
    full_decline=decline.as_difference(),
    full_shortfall=shortfall.as_difference(),
    full_small_gain=small_gain.as_difference(),
    full_middle_gain=middle_gain.as_difference(),
    full_lucky_gain=f"{lucky_gain:.1f}",
    full_average_gain=average_gain.as_difference(),
    full_growth=growth.as_difference(),
    full_early_growth=early_growth.as_difference(),
    full_jh_decline=(at_256("jh") - at_4096("jh")).as_difference(),
    full_shrink=int(shrink["test_J"].min()),
    desk_gain=pooled(final.values()).as_difference(),
    desk_early_gain=pooled(early.values()).as_difference(),
    desk_growth=(final["batch size 1024"] - final["batch size 64"]).as_difference(),
    wide_baseline=f"{measured(wide, 'baseline').mean:.2f}",
    wide_jh=f"{measured(wide, 'jh').mean:.2f}",
)

# %% [markdown]
# ## Exercises
#
# :::{exercise}
# :label: exercise-desk-steps
#
# Count the steps of both lengths at the paper's batch sizes 256, 1024 and 4096. Check that the `desk`
# scale takes as many at 64, 256 and 1024. How many times as often is JH evaluated at the smallest size
# as at the largest?
# :::
#
# :::{solution-start} exercise-desk-steps
# :class: dropdown
# :::
#
# Once for each step, so 16 times as often at the fixed length and 4 times with longer training.


# %%
def step_counts(n, size, smallest):
    return [epochs * math.ceil(n / size) for epochs in (40, round(40 * (size / smallest) ** 0.5))]


print("batch size   fixed   long")
for size in (256, 1024, 4096):
    fixed, long = step_counts(45_000, size, 256)
    assert [fixed, long] == step_counts(11_250, size // 4, 64)
    print(f"{size:10}   {fixed:5}   {long:4}")

# %% [markdown]
# :::{solution-end}
# :::
#
# :::{exercise}
# :label: exercise-table-one
#
# Judge the paper's own Table 1. We lack its single runs and cannot pair them, so use Welch's interval
# for two independent means. Which of its three claims do the paper's numbers decide?
# :::
#
# :::{solution-start} exercise-table-one
# :class: dropdown
# :::
#
# The gain over the baseline is clear even for the weakest row. The gain from a larger sub-batch is within the noise of three
# seeds, and so undecided. The claim about probes passes narrowly: the interval ends just below one point. That
# takes the paper's deviations to be sample ones, which divide by 2. It does not say so. If they divide
# by 3, as NumPy's do by default, every interval is $\sqrt{3/2}$ times as wide and it is undecided too.

# %%
intervals = []
for name, (mean, spread), (other_mean, other_spread) in [
    ("1 probe against none", (81.19, 0.43), (78.84, 0.21)),
    ("sub-batch 1024 against 50", (81.73, 0.11), (81.46, 0.46)),
    ("16 probes against 4", (81.40, 0.18), (81.46, 0.46)),
]:
    variances = np.array([spread, other_spread]) ** 2 / 3
    freedom = 2 * variances.sum() ** 2 / (variances**2).sum()
    low, high = stats.t.interval(0.95, freedom, mean - other_mean, variances.sum() ** 0.5)
    intervals.append((low, high))
    print(f"{name:25}   {low:+.2f} to {high:+.2f}")
assert intervals[0][0] > 0 and intervals[1][0] < 0 < intervals[1][1]
low, high = intervals[2]
assert high < MEANINGFUL < (high + low) / 2 + 1.5**0.5 * (high - low) / 2

# %% [markdown]
# :::{solution-end}
# :::
