"""One job, from its config to its stored folder."""
