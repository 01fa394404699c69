"""The names of ``nki`` other than its instructions, and the way in and out of a kernel."""
