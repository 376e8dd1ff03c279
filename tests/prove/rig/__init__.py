"""A private installation, and the means to call it and watch it."""
