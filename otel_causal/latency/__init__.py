"""Where a request's time goes, as reported and on corrected clocks."""
