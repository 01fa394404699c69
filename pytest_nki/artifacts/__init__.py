"""The folders in which runs, tests and launches leave their evidence."""
