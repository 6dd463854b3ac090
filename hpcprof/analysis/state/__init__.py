"""Whether a run is alive, how it ended, where its ranks are, and when it ran steadily."""
