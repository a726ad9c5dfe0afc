"""Matching and measures on plain arrays, and their Detectron2 adapters."""
