"""Experiments of several runs: training a set of seeds, and comparing runs."""
