"""What the families of problems share: jobs, solvers, rules, paths, features and scoring."""
