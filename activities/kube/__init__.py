"""Holds the code that reads or changes the Kubernetes cluster."""
