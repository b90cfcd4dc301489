"""Every order in which events could have happened. docs/replay.md explains the evidence."""
