"""Shirube."""
