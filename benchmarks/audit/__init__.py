"""Prices each feature beside each other one, against oracles and identities: `make audit`."""
