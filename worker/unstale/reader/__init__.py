"""One HTTP policy for the three readers. Drivers do the I/O.

Invariants:

- A render that may be stored sees its `Key` and nothing else of the visitor's request.
- A page answers a request only if the request's key holds every header that the page varies on.
- A request is either reduced to a key or passed to the site untouched. In doubt, it is passed.
"""
