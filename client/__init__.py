"""A hospital's side of a study."""
