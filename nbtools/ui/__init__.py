"""The seam to whoever is watching a run, and its form in a terminal."""
