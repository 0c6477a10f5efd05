"""Configs, the training loop, and all that reads or writes files."""
