"""The rules that keep any patient from standing out in all that the coordinator holds. See docs/privacy.md."""
