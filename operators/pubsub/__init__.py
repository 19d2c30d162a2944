"""Pub/Sub as a source and as a sink."""
