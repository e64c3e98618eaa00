"""The machinery that converters stand on: values, shapes, names, the registry and the graph walk."""
