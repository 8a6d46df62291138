"""Make a stored conversation one that a strict provider accepts. The journal itself keeps what was said."""
