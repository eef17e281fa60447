"""Text to ids and back. `encoder` is the way in, and `route` picks the backend."""
