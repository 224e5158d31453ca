"""The suite that `auto` is measured on: many kinds of world, and other libraries' policies."""
