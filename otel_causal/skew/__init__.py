"""Which clock is wrong and by how much, and how far repair moves it."""
