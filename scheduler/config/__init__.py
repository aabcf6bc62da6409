"""The configuration file: its models, and how it is loaded, watched and edited."""
