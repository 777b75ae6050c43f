"""Results for people: progress, terminal tables and the HTML page."""
