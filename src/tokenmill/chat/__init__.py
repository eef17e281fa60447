"""Conversations as ids and assistant masks, laid out by roles or by a Jinja template."""
