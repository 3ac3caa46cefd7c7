"""Carry out a plan: collapse the blocks, and integrate over what is left."""
