"""Synthetic hospitals for the demo and the tests."""
