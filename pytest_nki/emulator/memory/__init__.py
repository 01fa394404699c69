"""Storage, views of it, and their forms. Nothing here checks anything."""
