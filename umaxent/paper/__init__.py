"""The experiments of "The Principle of Uncertain Maximum Entropy" (arXiv:2305.09868).

Data flows one way: `problems` draws, `experiments` solves, `sweeps` runs many cells, `tables`
summarises, `drawing` and `report` present, and `saving` writes. `cli` runs the notebooks.
"""
