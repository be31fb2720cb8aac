"""The report's figures. Each function yields the plots that the data supports, which may be none."""
