"""What the being remembers: wiki pages, the day journal, and recall."""
