# The linear policy from the expected signature. For tracking and execution without bounds.
_target_: sigcli.ExpectedSignature
bound: null
penalty_updates: null
