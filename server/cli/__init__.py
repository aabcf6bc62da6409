"""The command line: a thin client of the daemon. `app.py` lists every command."""
