"""For each kind of task and analysis, its blocks of the report."""
