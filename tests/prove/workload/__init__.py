"""Mixed work for an installation, and the record of what it acknowledged."""
