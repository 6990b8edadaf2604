"""From a change set to new files and deleted positions, in tasks."""
