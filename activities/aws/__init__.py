"""Holds the code that calls AWS."""
