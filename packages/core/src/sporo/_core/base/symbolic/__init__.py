"""Numbers that stand for any value while a function is traced: open sizes, and floats that vary."""
