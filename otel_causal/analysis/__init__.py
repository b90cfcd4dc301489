"""Rules, order and offsets. Nothing here does I/O or reads a clock."""
