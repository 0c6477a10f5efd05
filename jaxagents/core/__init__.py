"""Contracts and machinery that every environment and agent shares."""
