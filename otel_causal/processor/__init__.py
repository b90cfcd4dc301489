"""Hold, judge, annotate and repair. Nothing here does I/O or reads a clock."""
