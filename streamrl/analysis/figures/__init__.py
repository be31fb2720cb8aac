"""The report's figures. Each function yields the plots that a benchmark's data supports, which may be none."""
