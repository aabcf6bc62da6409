"""What an agent can call: connectors, commands and the built-in toolsets."""
