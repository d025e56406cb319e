"""Converts a run to one `.tflite` file."""
