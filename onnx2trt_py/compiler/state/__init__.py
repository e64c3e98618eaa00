"""From `state=` to the settings of a build: which tensors are state, in which form, and with which profiles."""
