"""Provides what every activity needs: heartbeats, retries, the outage clock, optional features and metrics."""
