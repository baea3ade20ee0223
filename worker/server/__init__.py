"""The `serve` process: it reads the queue, runs the Temporal workers and stands in when Temporal is away."""
