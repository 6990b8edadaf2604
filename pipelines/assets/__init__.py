"""The assets that ringsync.yaml stands for. Start at factory.py; sync.py has the four steps."""
