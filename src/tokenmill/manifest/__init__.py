"""The record of a result, and the lock that holds later runs to it."""
