"""The four steps of a sync as plain functions. Start with `steps` and `runner`."""
