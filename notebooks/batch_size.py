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
# With $n$ examples and batches of $B$, an epoch has $\lceil n/B\rceil$ steps. The paper compares two
# schedules, starting from its smallest batch size $B_0$:
#
# | schedule | epochs | steps, as $B$ grows |
# | --- | --- | --- |
# | fixed | $40$ | fall like $1/B$ |
# | long | $40\sqrt{B/B_0}$ | fall like $1/\sqrt B$ |
#
# Neither keeps the number of steps. To see how much that matters, we train the baseline on the digits,
# where the fixed schedule has 8 epochs and $B_0=64$. At four times that batch size we try both
# schedules, and a third that does keep the steps. The table ends with each run's training loss and test
# accuracy.

# %%
import math

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import Markdown, display
from scipy import stats

from pacutils.experiments import RunSettings, run_experiment, shipped_results, train
from pacutils.experiments.claims import MEANINGFUL, across_scales, overview, paper
from pacutils.experiments.data import load_digits
from pacutils.plots import COLORS, plot_accuracy, plot_learning_curves, use_style

use_style()

# %% tags=["nbval-ignore-output"]
PLANS = {"small batch": (64, 8), "fixed": (256, 8), "long": (256, 16), "equal steps": (256, 32)}

runs = {}
print("run          batch  epochs  steps  loss  test")
for name, (size, epochs) in PLANS.items():
    settings = RunSettings.at_scale("smoke", batch_size=size, epochs=epochs)
    runs[name] = run = train(settings, load_digits())
    steps, loss = epochs * 512 // size, run.measurements["train_loss"]
    print(f"{name:11}  {size:5}  {epochs:6}  {steps:5}  {loss:4.2f}  {run.test_accuracy:4.0%}")

# %%
losses = {name: run.measurements["train_loss"] for name, run in runs.items()}
assert losses["fixed"] > 1.5 * losses["long"]
assert losses["long"] > 1.5 * max(losses["small batch"], losses["equal steps"])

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
# On the fixed schedule the large batch has not even fitted its training set. The long schedule goes
# part of the way, and with equal steps the handicap is gone. So a lower test accuracy at a large batch
# size need not have anything to do with sharpness. Two signs point to a lack of steps: the long schedule
# wins accuracy back, or the *training* accuracy has fallen too. Their absence does not prove sharpness
# guilty, since the long schedule is still short of steps.
#
# ## On CIFAR-10
#
# The baseline and JH are run at each batch size on both schedules, by
# {ref}`the protocol of the last chapter <experiment-protocol>`. At the `desk` scale $B_0$ is 64, and
# we take two more short cuts than at the `paper` scale:
#
# - JH is estimated by the jet with one probe, and not by the paper's estimator.
# - The long schedule is not tuned again. It holds the learning rate and the strength that the fixed one
#   selected. That may flatter JH, since a baseline that trains for longer has more time to overfit at a
#   rate that was not chosen for it. The paper does not say whether it tunes each schedule. Claims about
#   the long schedule are therefore *not tested* at this scale, and no other verdict draws on it.
#
# At $B_0$ the two schedules are the same runs, which the tables and verdicts count once.

# %%
results = run_experiment("batch-size")
Markdown(overview(results))

# %% mystnb={"figure": {"caption": "Test accuracy against the batch size with clean labels, after the paper's Figure 3. The lower panel takes each run at its best validation epoch. In the paper, the distance between JH and the baseline grows with the batch size.", "name": "fig-batch-size"}, "image": {"alt": "Test accuracy with error bars against the batch size, for the baseline and JH. The table above has the numbers."}} tags=["hide-input"]
if len(results.summary):
    plot_accuracy(results)
    plt.show()

# %% mystnb={"figure": {"caption": "The same runs, epoch by epoch. A training curve that ends near 100% shows that the run had enough steps to fit its training set. More steps may still help on the test set.", "name": "fig-batch-size-curves"}, "image": {"alt": "Training and validation accuracy against the epoch for the baseline and JH, with one row for each batch size."}} tags=["hide-input"]
if len(results.curves):
    plot_learning_curves(results)
    plt.show()

# %% [markdown]
# In the book's `desk` records, the baseline fits nearly all of its training set even at the largest batch
# size, and the long schedule wins little back. So neither sign of a lack of steps is clear there.
#
# ## How good must the estimate be?
#
# JH sees only $B'=50$ images of a batch, whatever its size. So its cost for each step is constant, and
# its share of the work falls as the batch grows. The price is a noisy gradient, which more probes or a
# larger $B'$ would quieten ({ref}`estimating-jh`). The paper's Table 1 tries both. These are **the
# paper's numbers**, at batch size 4096 on the long schedule, as means and standard deviations over three
# seeds:
#
# | $B'$ | probes | the paper's test accuracy, % |
# | --- | --- | --- |
# | baseline | | 78.84 ± 0.21 |
# | 50 | 1 | 81.19 ± 0.43 |
# | 50 | 4 | 81.46 ± 0.46 |
# | 50 | 16 | 81.40 ± 0.18 |
# | 256 | 4 | 81.68 ± 0.37 |
# | 1024 | 4 | 81.73 ± 0.11 |
#
# The `paper` scale has these very rows, and tunes the strength for each. The `desk` scale asks the same of
# the jet, at batch size 1024 on the fixed schedule. Its larger sub-batches have one probe, and every row
# holds the strength that was selected for $B'=50$ with one probe.

# %%
estimators = run_experiment("estimator-settings")
Markdown(overview(estimators))

# %% mystnb={"figure": {"caption": "Test accuracy for each setting of the estimator, after the paper's Table 1.", "name": "fig-estimator-settings"}, "image": {"alt": "Test accuracy with error bars for the baseline and each sub-batch size and number of probes. The table above has the numbers."}} tags=["hide-input"]
if len(estimators.summary):
    plot_accuracy(estimators)
    plt.show()

# %% [markdown]
# In the book's `desk` records, a quieter estimate does not train a better network, and 16 probes do a
# little worse than 4. Since every row holds one strength, we cannot tell whether the noise itself helps,
# or whether a quieter estimate wants another strength. So the paper's claims that compare the rows are
# *not tested* here.
#
# (full-size)=
# ## At the paper's size
#
# The `desk` scale cannot show whether we read the paper's network correctly. For that we need the paper's
# size: 45,000 images at 32×32 and the full widths. A run of that size takes hours on a CPU, so the
# experiment `untuned` has one seed of the baseline and one of JH, by the jet with one probe, and **tunes
# nothing**. Its settings are fixed beforehand, by this rule:
#
# - Batch size 1024 for 40 epochs. That is 1,760 steps, as many as the runs of Table 1 take.
# - The learning rate that the `desk` scale selected for as many steps, at its batch size 256.
# - The strength selected there, divided by 4.2. The large network's JH starts that many times higher, so
#   the penalty is the same share of the initial loss.
#
# That gives a rate of 0.01 and a strength of 4.8e-5. The numbers to hold the runs against are Table 1's
# 78.84 and, with one probe, 81.19. Those are tuned and on the original images. Ours are on a JPEG copy.

# %% tags=["hide-input"]
Markdown(across_scales(noise=0.0))

# %% mystnb={"figure": {"caption": "The runs at the paper's size with clean labels, epoch by epoch. One untuned seed each.", "name": "fig-full-size-curves"}, "image": {"alt": "Training and validation accuracy against the epoch, for the baseline and JH."}} tags=["hide-input"]
full_size = shipped_results("untuned", scale="paper", noise=0.0)
if len(full_size.curves):
    plot_learning_curves(full_size)
    plt.show()

# %% [markdown]
# The book's runs of this size are in bfloat16. Our baseline fits its whole training set, and ends about 3.5
# points above the paper's 78.84, although it is untuned and on a JPEG copy. It is even above the best JH of
# Table 1, so there may be less left to gain. Our reading of the network is thus not too weak, but it may not
# be the paper's. The lead could also come from Table 1's batch, which is four times as large. At the `desk`
# scale that change, at equal steps and not tuned again, costs the baseline 0.3 points, but three seeds
# allow up to 2.
#
# **JH gains no test accuracy here:** it ends 0.18 points below the baseline, and 0.54 above it on the
# validation set. The penalty did act. J and H end over 40 times lower, and the test loss is 0.54 against the
# baseline's 0.97, though we have not asked how much of that a rescaling of the baseline's scores would give.
#
# This is one seed at one strength, so it neither confirms nor refutes the paper. At the `desk` scale four
# times the strength did about as well on validation, and we have not tried that here. The pair does warn
# against assuming that the `desk` gains carry over to full size.
#
# ## The paper's claims
#
# Each is judged by {ref}`the book's rule <verdict-rule>`. The first five are what the paper says about
# Figure 3, or takes for granted there. For the two about the growing batch it names no schedule, so we
# take those that were tuned, and compare the smallest batch size with the largest. It makes the claim about
# more epochs for clean and noisy labels together, and we judge each half in its own chapter.

# %% tags=["hide-input"]
display(*paper.figure_3(results))

# %% [markdown]
# In the book's `desk` records all 15 differences between JH and the baseline, over both schedules and the
# three seeds, favour JH. The third verdict can be firmer than the second, because two arms with one seed
# share much of their luck. But it leans on batch size 64, where both arms sit at an end of their grids.
# From 256 to 1024 alone it would be undecided.
#
# The last three come from Table 1. We read the first off its numbers, and the paper states the other two.
# For the second we take the largest sub-batch, and ask only for a gain, of any size.

# %% tags=["hide-input"]
display(*paper.table_1(estimators))

# %% [markdown]
# ## What to remember
#
# :::{admonition} Take home
# :class: tip
#
# - On clean CIFAR-10 at our `desk` scale, without augmentation, JH changes the test accuracy by +2.5
#   points on average over the batch sizes, and by +2.0 when both arms stop early. That is at 40 epochs,
#   where the gain is largest at the largest batch size. At the smallest, both arms sit at ends of their grids.
# - In one untuned pair at the paper's size, JH made J and H far smaller and gained no test accuracy.
# - At a fixed number of epochs, a larger batch also means fewer steps. Look at the training accuracy
#   before you blame sharpness.
# - The long schedule gives back only part of the lost steps.
# - That JH helps at a large batch size is one claim. That it helps *more* there is another, a
#   difference of differences, and harder to show.
# - JH costs the same for each step at any batch size, so it is cheapest where batches are large.
# :::
#
# ## Exercises
#
# :::{exercise}
# :label: exercise-desk-steps
#
# Count the steps of both schedules at the paper's batch sizes 256, 1024 and 4096. Check that the `desk`
# scale takes as many at 64, 256 and 1024. How many times as often is JH evaluated at the smallest size
# as at the largest?
# :::
#
# :::{solution-start} exercise-desk-steps
# :class: dropdown
# :::
#
# Once for each step, so 16 times as often on the fixed schedule and 4 times on the long one.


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
