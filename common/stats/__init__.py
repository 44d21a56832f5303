"""Estimators, each with its site half and its combining half."""
