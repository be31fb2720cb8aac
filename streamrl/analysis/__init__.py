"""Scores, statistics, figures, reports and selection. Reads run folders and never changes them."""
