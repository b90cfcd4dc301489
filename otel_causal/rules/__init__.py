"""Causal edges, the rules that judge them, and causal order."""
