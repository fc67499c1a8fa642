"""A lower bound on the cost of any control, by information relaxation.

Let the controller see the whole path, and charge a penalty whose mean is zero for every control
that does not. The mean of each path's least cost is then a lower bound, however poor the penalty
(Rogers 2007; Brown, Smith and Sun 2010).
"""
