"""Statistics and plots of scores."""

from pgjax.analysis import statistics as statistics
