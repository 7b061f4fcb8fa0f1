"""From text to numbers, dates and timestamps."""
