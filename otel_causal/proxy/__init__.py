"""`proxy`: stand in front of a backend's query API, and repair traces as they are read."""
