"""The parts of the nki modules that are not instructions or arithmetic."""
