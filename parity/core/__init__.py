"""What a run is: its settings, its identity and its result. Needs nothing beyond the standard library."""
