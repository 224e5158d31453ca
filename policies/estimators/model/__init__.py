"""The model of each arm's value in each period, on which estimated regret and lift rest."""
