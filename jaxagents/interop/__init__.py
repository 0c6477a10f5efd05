"""Adapters to other libraries. Each needs its extra, so none is imported from here."""
