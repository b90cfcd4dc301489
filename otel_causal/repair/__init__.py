"""How far to move the spans of wrong clocks, given the verdicts of `skew`."""
