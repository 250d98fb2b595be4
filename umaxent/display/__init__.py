"""Show a `Fit`: as text, as HTML, as a DataFrame and as a figure."""
