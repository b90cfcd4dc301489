"""Tell a slow rank from a slow fabric and from a wrong clock."""
