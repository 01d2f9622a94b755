"""What follows a fit: choosing among models, their uncertainty, and their summaries."""
