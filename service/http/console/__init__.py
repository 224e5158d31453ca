"""The console's files. `routes/console.py` serves the figures that they ask for."""
