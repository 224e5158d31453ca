"""The yardstick for `auto`: many kinds of world, and other libraries' policies to play them."""
