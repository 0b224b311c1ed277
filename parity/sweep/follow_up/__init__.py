"""The search around runs that beat chance."""

from parity.sweep.follow_up.studies import FollowUps

__all__ = ["FollowUps"]
