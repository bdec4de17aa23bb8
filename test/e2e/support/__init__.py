"""Fixtures, buffers and references of the end-to-end tests."""
