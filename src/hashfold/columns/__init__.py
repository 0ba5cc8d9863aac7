"""NumPy, Arrow, pandas and Python columns become one `Column` type, and go back out."""
