"""Plans, and the machine that carries them out."""
