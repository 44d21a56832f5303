"""The report's figures. Each takes parts of `results.json`."""
