"""Event files: how they are framed, written and decoded."""
