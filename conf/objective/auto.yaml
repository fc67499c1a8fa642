# The mean; for hedge, the variance without trading costs and cvar with them.
{}
