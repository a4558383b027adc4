"""Runs, as read from the event files under a folder."""
