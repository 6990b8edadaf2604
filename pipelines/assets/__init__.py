"""The assets that ringsync.yaml stands for. sync.py has the four steps."""
