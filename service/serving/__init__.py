"""Makes decisions and counts feedback, in grouped commits."""
