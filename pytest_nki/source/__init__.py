"""The user's code as syntax trees."""
