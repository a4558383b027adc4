"""The primitives, one file a family. Everything else is composed from them."""
