"""The network: the one route for layers, weights and names, and the workarounds that act on layers."""
