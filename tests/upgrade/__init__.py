"""What a release has stored must open whole in every later one. See fixtures/README.md."""
