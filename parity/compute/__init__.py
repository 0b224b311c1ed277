"""Matrix products by the fastest engine, and the timings that choose it."""
