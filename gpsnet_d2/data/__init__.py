"""Readers, checks, statistics and the mapper. Readers and checks do not import torch."""
