"""Replays tasks that others wrote through tagged tools, rolls each back, and judges by the back ends' true state."""
