# %% [markdown]
# (worth-it)=
# # Is it worth it?
#
# The paper claims that JH beats plain training. It does not claim that JH beats weight decay, or that
# it adds anything to data augmentation. But those are the questions of somebody who has a training
# script and wonders whether to add a line to it. Nobody trains on CIFAR-10 without flips and shifts, and
# a penalty that doubles the time of a step has to beat the ones that cost nothing.
#
# The paper's protocol cannot answer them. It tunes the learning rate on the baseline alone, and every
# other arm inherits it. Our grids for it were short, and many winners sat at an end of theirs. And the
# seed that chose a winner was also one of those that measured it. So this chapter has a protocol of its
# own. It was fixed before its runs began, but for two cuts and one change to the intervals, named below.
#
# (comparison-protocol)=
# ## The protocol
#
# Everything is run twice: on clean labels, and with 20% of the training and validation labels wrong. At
# the `desk` scale the batch size is 256.
#
# **Without augmentation,** every arm trains for 40 epochs.
#
# | arm | what it is | tuned beside the learning rate |
# | --- | --- | --- |
# | Baseline | Cross-entropy alone | nothing |
# | Early stopping | Under noise: the baseline, tuned for its best epoch | nothing |
# | Weight decay | AdamW's decay | the decay |
# | SAM | The gradient a little way uphill | that distance |
# | JH | The jet, on every step | the strength |
# | J every 4 | Four times $\beta J$ on each fourth step, and no $H$ | the strength |
# | Placebo | On clean labels: noise in place of JH | holds both of JH's values |
#
# The placebo is there because JH's gradient is a noisy estimate, and noise alone can regularize. It takes
# two independent estimates of JH and penalises their difference over $\sqrt2$. That gradient has the
# variance of JH's, and the mean zero.
#
# **With augmentation,** each image is flipped at random and shifted by up to two pixels. The network
# then needs longer to overfit, and before it does a penalty has little to cure. So the penalised arms
# train for 120 epochs. The baseline's search may move its length, since the simplest cure for overfitting is
# a shorter run. It starts at 120 epochs, or 60 under noise, and may go eight times up or down.
#
# | arm | with 20% wrong labels | on clean labels |
# | --- | --- | --- |
# | Baseline | Any length | Any length |
# | Weight decay | The rival that validation ranks first without augmentation | Not run |
# | Best JH | The best of seven forms | J every 4 |
#
# The seven forms are J every 4; JH every 4; J on every step; J every 4 with a rising or a falling
# strength; and J every 4 with a norm penalty, or with weight decay.
#
# Two cuts saved CPU time. SAM, whose steps cost double, is not run with augmentation. And on clean labels
# there is no rival and only one form of JH. We made both cuts when the forms had been tried under noise, and
# before any run that they remove had finished. The runs that remain took 20 core-hours.
#
# **Tuning** uses one seed, and looks at validation accuracy alone: the last epoch's, except for Early
# stopping. Every arm follows one rule:
#
# 1. Try each of its forms at a starting point, and keep the best.
# 2. Try one step up and one step down in a setting. Move if either is better.
# 3. Stop when no neighbour of the best point so far, in any setting, is better. A tie goes to the point
#    that was tried first.
#
# So the grid grows until the winner is inside it. A step is a factor of $\sqrt{10}$ in the learning rate,
# of $\sqrt2$ in weight decay, whose peak is narrow, and of 2 in anything else. When the rate moves, the
# decay moves the other way by the root of that factor. The starting points came from trial runs whose
# test accuracies we saw. The rule is the same for all, but the budgets are not quite: under noise Best JH
# has seven forms to weight decay's one, which favours it, while only the baseline may change its length.
#
# **Measuring** uses five fresh seeds, none of which took part in any choice. We report the test accuracy
# at the last epoch and at the epoch with the best validation accuracy, and the CPU time of a run.
#
# **The questions** are these, each judged by {ref}`the book's rule <verdict-rule>` on clean and on noisy
# labels apart. Every arm is taken at its best validation epoch, as a careful user would take it.
#
# 1. Without augmentation, does JH beat the baseline?
# 2. Does it beat the placebo?
# 3. Does it beat the better of weight decay and SAM, as validation ranks them?
# 4. Is J on every fourth step as good as JH, to within a point?
# 5. With augmentation, does the best form of JH beat the baseline?
# 6. Under noise, does it beat weight decay?
#
# ## On CIFAR-10

# %%
import math

import matplotlib.pyplot as plt
import numpy as np
from IPython.display import Markdown, display

from pacutils.experiments import run_experiment
from pacutils.experiments.claims import markdown_table, overview, rivals
from pacutils.plots import plot_accuracy_against_cost, plot_tuning, use_style

use_style()

# %%
results = run_experiment("comparison")
Markdown(overview(results, {"CPU minutes": ("scaled_cpu_seconds", 1 / 60)}))

# %% mystnb={"figure": {"caption": "What each method buys, and what it costs. Higher and further left is better. Every run is taken at its best validation epoch, and its time is that of the whole run. Under noise, the baseline without augmentation is the one tuned for early stopping. The placebo is left out.", "name": "fig-worth-it"}, "image": {"alt": "Test accuracy with error bars against minutes of CPU, on clean and on noisy labels. The table above has the numbers."}} tags=["hide-input"]
if len(results.summary):
    plot_accuracy_against_cost(results)
    plt.show()

# %% tags=["hide-input"]
Markdown(rivals.timing_note(results))

# %% mystnb={"figure": {"caption": "The tuning: the trials in line with each winner, along each of its settings. A ring marks the winner, which should have a trial on either side.", "name": "fig-comparison-tuning"}, "image": {"alt": "Validation accuracy against each tuned setting, for each arm."}} tags=["hide-input"]
if len(results.tuning):
    plot_tuning(results)
    plt.show()

# %% [markdown]
# ## The answers
#
# On clean labels:

# %% tags=["hide-input"]
display(*rivals.questions(results, noise=0.0))

# %% [markdown]
# With 20% wrong labels:

# %% tags=["hide-input"]
display(*rivals.questions(results, noise=0.2))

# %% [markdown]
# In the shipped runs the tuning seed ranked weight decay above SAM. Under noise, SAM is the better of the two
# on the fresh seeds, and JH's mean is 0.9 points below it.
#
# ### With augmentation
#
# Flips and shifts, with the longer run that they allow, put the baseline 6 points above the best arm without
# them on clean labels, and 8 points under noise. No penalty in this chapter is worth as much. Does JH add
# anything on top? Perhaps a point, but five seeds do not settle it.
#
# **Under noise,** validation chose J every 4 *with weight decay*, and that pair beats the baseline, on a
# schedule twice as long as the baseline's own choice. But weight decay alone, on the pair's schedule, beats
# it by 1.4 points (0.5 to 2.2), which is over half of the pair's gain. The pair leads weight decay alone
# by 0.8 points (−0.4 to 2.0), and at four seeds of the five. SAM, the stronger rival on the fresh seeds
# without augmentation, might have done better than weight decay here too.
#
# **On clean labels,** J every 4 leads the baseline by 0.9 points (−0.02 to 1.7), which just misses the rule.
# It is ahead at four seeds and level at the fifth. Their own interval excludes zero, but the rule keeps the
# wider one from the usual scatter. At the last epoch it leads by 1.0 points (0.2 to 1.8), which would pass,
# but the protocol asks about the best epoch. So a gain over plain training is likely. It may not be one over
# a rival: without augmentation, weight decay alone gained about as much. The baseline's tuning tied at 120
# and 240 epochs, and the shorter run was kept.
#
# ### The placebo
#
# In the shipped runs JH is ahead of the placebo at all five seeds, at one of them by only 0.3 points. But one
# placebo run collapsed, which makes the interval so wide that the question stays undecided. The other four
# are on average about level with the baseline. The control has a flaw, too. Its variance is that of JH's
# gradient only at the same weights, and the two runs part: the placebo's $J$ ends five to ten times as
# large as JH's.
#
# The placebo's runs are left out of the usual scatter $s_0$ of {ref}`the rule <verdict-rule>`, which assumes
# that all cells scatter alike. We made this exception after seeing the collapse. Without it, every interval on
# clean labels would reach 3.2 points or more to either side, and no question there would be decided.
#
# ### The cheap form
#
# J every 4 costs little more than a plain run, so it is the form that a user would try first. The table
# gives its gain over every finished arm without augmentation, all at their best validation epochs. Only
# the comparison with JH is among the protocol's questions. We chose the others after seeing the results,
# and their intervals do not allow for that.

# %% tags=["hide-input"]
rows = [[name, gain.as_difference()] for name, gain in rivals.cheap_gains(results).items()]
Markdown(markdown_table(["J every 4 against", "mean (95% interval)"], rows))

# %% [markdown]
# The search finds a local peak, on one seed, and can miss a higher one. In the shipped runs on clean
# labels, weight decay climbed to a learning rate of 0.316, which the baseline never tried. So we cannot say
# how much of its gain is the rate's. It is the stronger of the two, so judge a penalty against it.
#
# ## What to remember
#
# :::{admonition} Take home
# :class: tip
#
# - On CIFAR-10 at our `desk` scale, augmentation is worth far more than any penalty that we tried.
# - On top of it, J on every fourth step may add about a point, but that is undecided. On clean labels it led
#   the tuned baseline by 0.9 points, with no rival beside it. Under noise, J with weight decay led weight decay
#   alone by 0.8. Both intervals include zero, and J's runs took very roughly a quarter longer. That pair does
#   beat the noisy baseline, by 2.2 points, but in twice the epochs, and weight decay alone gives over half of it.
# - Without augmentation and under noise, JH shows no clear gain over a tuned baseline, weight decay or SAM
#   when all stop early. Gains of one to two points over the first two are not ruled out. On clean labels
#   it beats the tuned baseline, but is not clearly ahead of weight decay or SAM.
# - Without augmentation, J on every fourth step is at worst a point behind JH, in about 0.6 of the time.
#   Under noise it led JH by 1.4 points,
#   each as tuned on one seed. In comparisons chosen afterwards, it led early stopping by 1.5 points and weight
#   decay by 2.0 under noise, and weight decay by 1.5 on clean labels, each give or take about one. Under
#   noise it was not clearly ahead of SAM.
# - The paper claims a gain over plain training. It makes no claim about these rivals.
# - First augment, keep the best validation epoch, and tune the length, the learning rate and weight decay.
#   Then try `JHRegularizer(model, lipschitz=0, every=4)` beside the decay, tune its strength with the rate,
#   and judge it on seeds that took no part in the tuning.
# :::
#
# ## Exercises
#
# :::{exercise}
# :label: exercise-winners-curse
#
# Why fresh seeds? Suppose that seven settings are equally good, and that a run's accuracy scatters with a
# standard deviation of half a point. How much better than the truth does the winning run look? How much
# of that is left in a mean of three seeds that includes it?
# :::
#
# :::{solution-start} exercise-winners-curse
# :class: dropdown
# :::
#
# The largest of seven standard normal numbers has the mean 1.35. So the winner looks 0.7 points too good,
# and a third of that stays in the mean. This is the worst case, in which a run's luck on the validation
# set carries over fully to the test set. It is still a good part of the differences that we want to see.

# %%
rng = np.random.default_rng(0)
luck = rng.normal(0, 0.5, size=(20_000, 7)).max(axis=1).mean()
assert abs(luck - 1.352 * 0.5) < 0.01
print(f"the winner: {luck:+.2f}, the mean of three: {luck / 3:+.2f}")

# %% [markdown]
# :::{solution-end}
# :::
#
# :::{exercise}
# :label: exercise-every-fourth
#
# Adding $k$ times a penalty on one step in $k$ keeps its mean gradient. What does it do to the mean of the
# gradient's *square*, by whose root Adam divides? Take one weight whose loss has gradients of size 1 and
# random sign, and whose penalty has the gradient $0.5$.
# :::
#
# :::{solution-start} exercise-every-fourth
# :class: dropdown
# :::
#
# The penalty's part of the mean square is $(0.5k)^2/k=0.25k$, which grows with $k$. So a rare, large
# penalty shortens all of Adam's steps, and is not quite the same method. That is why J every 4 tunes its
# own learning rate.

# %%
for k in (1, 4, 16):
    gradients = rng.choice([-1.0, 1.0], size=160_000)
    gradients[::k] += 0.5 * k
    root = math.sqrt(np.mean(gradients**2))
    assert abs(gradients.mean() - 0.5) < 0.01 and abs(root - math.sqrt(1 + 0.25 * k)) < 0.02
    print(f"every {k:2}: steps are {1 / root:.2f} times as long")

# %% [markdown]
# :::{solution-end}
# :::
