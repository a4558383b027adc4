"""Each optimizer's formula, once, and the operator classes that apply one."""
