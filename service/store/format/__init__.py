"""The stored format. No code outside the store knows a byte's position."""
