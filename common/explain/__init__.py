"""What a network looks at, shown at the site. Nothing here leaves it."""
