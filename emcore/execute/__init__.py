"""Executors: the ways to take a sum over the data, wherever it lives."""
