"""Clocks and the stamp that carries them between processes. Standard library only."""
