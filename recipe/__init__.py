"""The recipe for the bundled models."""
