"""Adapters for other frameworks. Each imports its framework, so import only the one you need."""
