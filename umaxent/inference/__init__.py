"""Uncertainty for a `Fit`: the test of fit, standard errors and profile-likelihood intervals."""
