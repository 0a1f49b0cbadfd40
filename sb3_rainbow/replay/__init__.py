"""Replay: transitions, frames and priorities."""
