"""One script for each result of the two papers. See docs/papers.md."""
