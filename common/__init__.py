"""What the hospitals and the coordinator share."""
