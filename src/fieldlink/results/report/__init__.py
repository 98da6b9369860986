"""``report.html`` and the other pages: self-contained files that work offline."""
