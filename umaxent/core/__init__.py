"""The numerical engine: arrays in, arrays out, with no labels and no I/O."""
