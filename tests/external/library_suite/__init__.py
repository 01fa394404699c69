"""nki-library's own integration tests, on the emulator. See docs/aws-suite.md."""
