"""Scores models on real cines. docs/evaluation.md defines every measure."""
