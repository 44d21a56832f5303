"""The report, written from `results.json` alone."""
