"""YAML as people write it, with a line for every value."""
