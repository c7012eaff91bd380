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
# schedules, and a third that does keep the steps.

# %%
import math

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import Markdown
from scipy import stats

from pacutils.experiments import RunSettings, run_experiment, train
from pacutils.experiments.claims import MEANINGFUL, Claim, gains, measured, overview
from pacutils.experiments.data import load_digits
from pacutils.plots import COLORS, plot_accuracy, plot_learning_curves, use_style

use_style()

# %% tags=["nbval-ignore-output"]
PLANS = {"small batch": (64, 8), "fixed": (256, 8), "long": (256, 16), "equal steps": (256, 32)}

runs = {}
print("run           batch   epochs   steps   training loss   test accuracy")
for name, (size, epochs) in PLANS.items():
    settings = RunSettings.at_scale("smoke", batch_size=size, epochs=epochs)
    runs[name] = run = train(settings, load_digits())
    steps, loss = epochs * 512 // size, run.measurements["train_loss"]
    print(
        f"{name:11}   {size:5}   {epochs:6}   {steps:5}   {loss:13.2f}   {run.test_accuracy:13.0%}"
    )

# %%
losses = {name: run.measurements["train_loss"] for name, run in runs.items()}
assert losses["fixed"] > 1.5 * losses["long"]
assert losses["long"] > 1.5 * max(losses["small batch"], losses["equal steps"])

# %% mystnb={"figure": {"caption": "The same four runs on two clocks. By the epoch, the large batch looks slow. By the step, it has just been stopped early. Smoke scale, digits, one seed.", "name": "fig-two-clocks"}, "image": {"alt": "Training loss against the epoch and against the step. Against the epoch the small batch falls fastest. Against the step the four curves start close together, and those with fewer steps level off higher."}} tags=["hide-input"]
figure, (by_epoch, by_step) = plt.subplots(1, 2, sharey=True)
for (name, run), color in zip(runs.items(), ("grey", "red", "orange", "blue"), strict=True):
    curve = run.curves["train_loss"]
    middles = np.arange(len(curve)) + 0.5  # each value is a mean over its epoch
    by_epoch.semilogy(middles, curve, color=COLORS[color], label=name)
    by_step.semilogy(middles * 512 / run.settings.batch_size, curve, color=COLORS[color])
by_epoch.set(xlabel="epoch", ylabel="training loss")
by_step.set(xlabel="step")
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
#   rate that was not chosen for it. The paper does not say whether it tunes each schedule.
#
# At $B_0$ the two schedules are the same runs, and a verdict counts them once.

# %%
results = run_experiment("batch-size")
Markdown(overview(results, {"training accuracy, %": ("train_accuracy", 100)}))

# %% mystnb={"figure": {"caption": "Test accuracy against the batch size with clean labels, after the paper's Figure 3. In the paper, the distance between JH and the baseline grows with the batch size.", "name": "fig-batch-size"}, "image": {"alt": "Test accuracy with error bars against the batch size, for the baseline and JH. The table above has the numbers."}} tags=["hide-input"]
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
# or whether a quieter estimate wants another strength.
#
# ## The paper's claims
#
# Each is judged by {ref}`the rule for three seeds <verdict-rule>`. The first four are what the paper
# says about Figure 3, or takes for granted there. For claims 2 and 3 it names no schedule, so we ask for
# both, and compare the smallest batch size with the largest. It makes claim 4 for clean and noisy labels
# together, and we judge each half in its own chapter.

# %% tags=["hide-input"]
Claim("1. JH improves on the baseline.", gains(results, "jh"))

# %% tags=["hide-input"]
smallest, *larger = sorted(set(results.cells["batch_size"]))


def decline(arm, schedule):
    """The accuracy at the smallest batch size less that at the largest."""
    start = measured(results, arm, batch_size=smallest, schedule="fixed")
    return start - measured(results, arm, batch_size=larger[-1], schedule=schedule)


spans = {f"from {smallest} to {larger[-1]}, {name} schedule": name for name in ("fixed", "long")}
Claim(
    "2. The baseline gets worse as the batch grows.",
    {span: decline("baseline", schedule) for span, schedule in spans.items()},
    quantity="its decline in points of test accuracy",
)

# %% tags=["hide-input"]
Claim(
    "3. It gets worse faster than JH does.",
    {span: decline("baseline", name) - decline("jh", name) for span, name in spans.items()},
    quantity="the baseline's decline less that of JH",
)

# %% tags=["hide-input"]
Claim(
    "4. In most cases more epochs help, with JH and without.",
    {
        f"{label}, batch size {size}": measured(results, arm, batch_size=size, schedule="long")
        - measured(results, arm, batch_size=size, schedule="fixed")
        for arm, label in (("baseline", "baseline"), ("jh", "JH"))
        for size in larger
    },
    most=True,
    quantity="the long schedule's accuracy less the fixed one's",
)

# %% [markdown]
# The last three come from Table 1. We read claim 5 off its numbers, and the paper states the other two.
# For claim 6 we take the largest sub-batch, and ask only for a gain, of any size.

# %% tags=["hide-input"]
rows = {
    tuple(map(int, arm.split("-")[1:])): measured(estimators, arm)
    for arm in estimators.cells["arm"]
    if arm != "baseline"
}
Claim(
    "5. Every setting of the estimator improves on the baseline.",
    {
        f"sub-batch {size}, {probes} probe{'s' * (probes > 1)}": row
        - measured(estimators, "baseline")
        for (size, probes), row in rows.items()
    },
)

# %% tags=["hide-input"]
size, probes = max(rows)
Claim(
    "6. A larger sub-batch brings a small improvement.",
    {f"sub-batch {size} against 50": rows[size, probes] - rows[50, probes]},
)

# %% tags=["hide-input"]
Claim(
    "7. More than four probes bring no clear benefit.",
    {
        f"{probes} probes against 4": rows[50, probes] - rows[50, 4]
        for _, probes in rows
        if probes > 4
    },
    threshold=MEANINGFUL,
    below=True,
)

# %% [markdown]
# ## What to remember
#
# :::{admonition} Take home
# :class: tip
#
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
# for two independent means. Which of claims 5 to 7 do the paper's numbers decide?
# :::
#
# :::{solution-start} exercise-table-one
# :class: dropdown
# :::
#
# Claim 5 is clear even for the weakest row. The gain from a larger sub-batch is within the noise of three
# seeds, so claim 6 is undecided. Claim 7 passes narrowly: the interval ends just below one point. That
# takes the paper's deviations to be sample ones, which divide by 2. It does not say so. If they divide
# by 3, as NumPy's do by default, every interval is $\sqrt{3/2}$ times as wide and claim 7 is undecided.

# %%
intervals = []
for name, (mean, spread), (other_mean, other_spread) in [
    ("one probe against the baseline", (81.19, 0.43), (78.84, 0.21)),
    ("sub-batch 1024 against 50", (81.73, 0.11), (81.46, 0.46)),
    ("16 probes against 4", (81.40, 0.18), (81.46, 0.46)),
]:
    variances = np.array([spread, other_spread]) ** 2 / 3
    freedom = 2 * variances.sum() ** 2 / (variances**2).sum()
    low, high = stats.t.interval(0.95, freedom, mean - other_mean, variances.sum() ** 0.5)
    intervals.append((low, high))
    print(f"{name:30}   {low:+.2f} to {high:+.2f}")
assert intervals[0][0] > 0 and intervals[1][0] < 0 < intervals[1][1]
low, high = intervals[2]
assert high < MEANINGFUL < (high + low) / 2 + 1.5**0.5 * (high - low) / 2

# %% [markdown]
# :::{solution-end}
# :::
