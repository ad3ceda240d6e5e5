"""What each error does to a design, and how builds are drawn."""

from optfab.errors.builds import DISTRIBUTIONS, Build, draw, flawless, perturb, ready_for

__all__ = ["DISTRIBUTIONS", "Build", "draw", "flawless", "perturb", "ready_for"]
