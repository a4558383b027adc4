"""MindSpore's private names that libraries import, as faces of sporo's own code. They exist only under the alias.

`tables.py` says where each one shows. These files load on first use, so they may import any of core.
"""
