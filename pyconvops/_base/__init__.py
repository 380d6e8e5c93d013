"""What needs no array: errors, the checks of options, dtypes, geometry and the activations."""
