"""How settings are declared, and those that every trial has."""

from streamrl.settings.base import OPERATIONAL
from streamrl.settings.values import Config, Value

__all__ = ["OPERATIONAL", "Config", "Value"]
