"""Where a request's time goes, by its critical path on corrected clocks.

`requests` makes a tree of each request, and `times` corrects its clocks. `path` finds the chain
that decided when it ended, and `lengths` says what each link of that chain was. `table` and `kinds`
sum those up, and `words` and `data` tell the result.
"""
