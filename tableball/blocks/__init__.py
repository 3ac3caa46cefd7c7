"""Blocks: sets of variables that are integrated or summed out in closed form."""
