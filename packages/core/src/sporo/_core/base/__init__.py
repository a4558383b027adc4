"""What needs no tensor: settings, argument checks, call sites and nested containers."""
