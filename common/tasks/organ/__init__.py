"""What the EPE and SVI tasks share."""
