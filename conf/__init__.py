"""The Hydra config groups, installed as `sigcli.conf`."""
