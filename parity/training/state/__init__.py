"""Saves and restores all that a user's module and optimizer hold, whether or not their `state_dict` knows of it."""

from parity.training.state.inventory import Inventory, State
from parity.training.state.kinds import Unsavable

__all__ = ["Inventory", "State", "Unsavable"]
