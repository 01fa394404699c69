"""nki-library's own integration tests, on the emulator. See docs/reference/aws-suite.md."""
