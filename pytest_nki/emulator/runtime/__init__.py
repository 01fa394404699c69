"""What surrounds the instructions of a launch: arguments, cores, limits and results."""
