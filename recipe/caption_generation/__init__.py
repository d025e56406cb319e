"""Generates the decoders' training captions from latents. It is not part of the exported model."""
