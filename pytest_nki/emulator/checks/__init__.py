"""The hardware rules and the sanitizers, apart from the arithmetic."""
