"""How long to pause before looking or trying again."""

import random


def poll_pause(waited_seconds: float) -> float:
    """Adds at most a twentieth to the wait so far, so quick rounds stay quick and long ones cost nothing."""
    return min(max(waited_seconds / 20, 0.001), 0.1)


def back_off(failures: int, first_seconds: float, longest_seconds: float) -> float:
    """Doubles with each failure. The jitter keeps sites from all coming back at once."""
    return min(first_seconds * 2.0 ** min(failures - 1, 30), longest_seconds) * random.uniform(0.75, 1)
