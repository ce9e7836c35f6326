"""What uses an agent: many seeds, plots, video, export and checking."""
