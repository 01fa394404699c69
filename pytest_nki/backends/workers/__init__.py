"""Worker processes, which may run in an interpreter that has neither pytest nor this package."""
