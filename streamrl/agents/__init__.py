"""The agents, one to a file, with the rules and objectives that they share."""
