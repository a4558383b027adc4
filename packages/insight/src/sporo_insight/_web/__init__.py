"""The dashboard, a Dash app."""
