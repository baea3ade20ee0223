"""Calls that tell others about a run: gates, the webhook and Kubernetes events."""
