"""The records and rules that every other package shares."""
