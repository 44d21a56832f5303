"""The patient record and the table it comes from."""
