"""The span table: OTLP bytes to columns, and edits back into bytes.

An object for each span would cost more than all the rest. So a request stays the bytes in which it
came, and what the rules need is copied into numpy columns, for thousands of spans at a time:

request   has the stock parser check the bytes once, so that nothing later meets corruption
layout    notes where each span stands in them
scan      reads the spans into the rows of `table`, through `wire` and the `*_columns` modules
model     has the objects that the few flagged or moved spans become
annotate  and `shift` edit those spans' bytes, which `layout` or `encode` puts back into requests
"""
