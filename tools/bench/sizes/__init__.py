"""Sizes that vary from call to call: ragged training, a decoder at new sizes, and an imported model."""
