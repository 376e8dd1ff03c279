"""Evidence for what Pinfold promises under crashes and load. `scripts/prove` runs it."""
