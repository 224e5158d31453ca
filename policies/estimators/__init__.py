"""Estimates of regret, lift, each arm's mean and the winner. See docs/reference/statistics.md.

`PeriodSums` adds up the traffic, `PeriodData` reads those sums as of one moment, and `Report` works
out the figures. In array shapes, P is periods, K arms, and C columns: one for each arm, then a few
for dropped arms.
"""
