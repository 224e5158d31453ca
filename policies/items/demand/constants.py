"""How boldly prices are explored."""

import numpy as np

CAUTION = 0.3
EXPLORATION = 0.8
POWER = 1.5
REACH = 0.4
OWN_DOUBT = 2.0
OWN_FLOOR = 0.05
REGRET_DOUBTS = np.array([0.5, -0.5, 1.5])
