"""One training loop, and its tasks: captioning from scratch, fine-tuning and supervised training."""
