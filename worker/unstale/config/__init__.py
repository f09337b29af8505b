"""The map, its routes, and the settings that come from the environment."""

from unstale.config.environment import database_url, redis_url
from unstale.config.load import load_map, parse_map
from unstale.config.map import Map, Record, Route

__all__ = ["Map", "Record", "Route", "database_url", "load_map", "parse_map", "redis_url"]
