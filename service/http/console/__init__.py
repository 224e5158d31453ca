"""The console: its files, and the pages of figures that it asks for."""
