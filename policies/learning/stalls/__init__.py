"""Telling a stall in feedback from bad luck, and from an arm that has failed.

A gap is the decisions made since the last answer for any arm. Its silence cannot say which arm is
better, so the policy is held at what it knew when the gap began. The next answer ends the hold, and
the silence counts as usual.

A gap far longer than usual is a stall, unless the arms that had the traffic have failed. A little
traffic then probes the others, and the answers that end the gap tell which it was:

- Only probes are answered: the busy arms have failed, and the silence counts.
- Answers come from all over the gap: the backlog was delivered, and the silence counts.
- Answers come only from the end of the gap: its feedback is lost, and the policy skips it.

`gaps` follows the events, `sums` has the figures that it goes by, and `hold` acts on the policy.
"""
