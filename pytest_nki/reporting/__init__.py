"""Renders test records for the terminal, JSON, HTML and GitHub."""
