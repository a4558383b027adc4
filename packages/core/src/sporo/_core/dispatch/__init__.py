"""How a primitive is applied: `bind` reads the operands and hands them to the thread's stack of layers."""
