"""Estimate a distribution seen through a known noisy channel."""
