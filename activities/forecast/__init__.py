"""Predicts a drain with the drain's own decisions, and changes nothing."""
