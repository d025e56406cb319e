"""Front ends: samples to feature frames, the same in training and on the device."""
