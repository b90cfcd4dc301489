"""Findings as sentences, terminal text, JSON and HTML."""
