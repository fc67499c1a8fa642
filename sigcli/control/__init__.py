"""Stochastic control: the controlled dynamics, the policies and their fitting."""
