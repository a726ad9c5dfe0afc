"""Records that every other package shares. Only `relations` and `catalog` import torch."""
