"""A ranking as files and on the terminal."""
