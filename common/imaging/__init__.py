"""Volumes and masks: reading, preprocessing and augmentation. Arrays are indexed (z, y, x)."""
