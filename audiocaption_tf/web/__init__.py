"""The page that `audiocaption serve` serves."""
