"""`client init`: a site config from what is there."""
