"""The stored formats of a run directory, and their migrations. Nothing here imports TensorFlow."""
