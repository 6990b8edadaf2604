"""The speed and memory benchmark behind `make bench`. docs/performance.md has the method."""
