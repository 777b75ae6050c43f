"""Evaluate and rank language models."""
