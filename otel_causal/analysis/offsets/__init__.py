"""Which clocks are wrong, and by how much. docs/clocks.md explains the method."""
