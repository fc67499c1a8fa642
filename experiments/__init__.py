"""Published cases, tables and studies, installed as `sigcli.experiments`."""
