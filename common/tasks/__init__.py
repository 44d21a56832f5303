"""Learnable tasks, and the training that their networks share."""
