"""The steps of a run. Each starts activities, waits for them, and hands their results to the core."""
