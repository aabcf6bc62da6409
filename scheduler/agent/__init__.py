"""The agent loop, and the gate and budgets that bound it."""
