"""Caption tables, labels, tokenization, the vocabulary and augmentation."""
