"""Carries out one instance's run: its steps, heartbeats, slot and status."""
