"""A stand-in for the compiler's package."""
