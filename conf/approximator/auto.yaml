# The one that measures best: linear for stopping with one state variable, else mlp.
{}
