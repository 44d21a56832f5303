"""The link that sites connect to."""
