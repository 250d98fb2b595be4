"""A kernel start-up script: store a digest of each figure's data beside its picture.

nbval ignores pictures, and their pixels depend on the fonts. `make notebooks` and the tests both
start their kernels with this file, and `notebooks/conftest.py` compares the digests.
"""


def _digest_figure(figure):
    import numpy as np
    from matplotlib.patches import FancyArrowPatch

    def digest(arrays):
        """Return the count, the size, and a projection that any one changed value moves."""
        values = np.concatenate([[], *(np.ma.compressed(array) for array in arrays)])
        values = values[np.isfinite(values)]
        projection = values @ (2 + np.sin(np.arange(len(values))))
        return [len(values), *(float(f"{x:.8g}") for x in (np.abs(values).sum(), projection))]

    digests = []
    for axes in figure.axes:
        points = [line.get_xydata() for line in axes.lines]
        points += [
            patch.get_patch_transform().transform(patch.get_path().vertices)
            for patch in axes.patches
            if not isinstance(patch, FancyArrowPatch)  # An arrow's outline is in pixels.
        ]
        for collection in axes.collections:
            points += [collection.get_offsets(), *(p.vertices for p in collection.get_paths())]
        colours = [artist.get_array() for artist in [*axes.collections, *axes.images]]
        x, y = ([xy[:, i] for xy in points] for i in (0, 1))
        digests += [digest(x), digest(y), digest(c for c in colours if c is not None)]
    return {}, {"figure_data": " ".join(str(number) for row in digests for number in row)}


get_ipython().display_formatter.mimebundle_formatter.for_type_by_name(  # noqa: F821
    "matplotlib.figure", "Figure", _digest_figure
)
