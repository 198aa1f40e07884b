"""The gateway as a program: the tree with its fronts and its control socket, until it ends."""
