"""The HTTP layer: who may call, the routes, and the fast path of /choose and /feedback."""
