"""Puts the parts together into one tree."""
