"""Contracts, each stated as its states and the choices between them."""
