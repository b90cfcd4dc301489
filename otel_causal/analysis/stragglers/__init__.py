"""Tell a slow rank from a slow fabric and a wrong clock. docs/stragglers.md has the method."""
