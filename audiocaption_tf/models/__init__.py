"""The encoders, the conditioned decoder and greedy decoding."""
