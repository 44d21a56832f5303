"""The parts of the segmentation task."""
