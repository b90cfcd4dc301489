"""Requests on disk, from before they are acknowledged until every exporter has them."""
