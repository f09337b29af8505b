"""One HTTP policy for the three readers. Drivers do the I/O.

`flow` takes a request, and `visitor` sorts it into a key, a kind and cookies. `lookup` then serves a stored
`page`, or hands the driver an `exchange` with the site: a `miss`, or a `spot_check`, which an `inquiry` may
follow. The URL's `history` holds what checks have shown.

Invariants:

- A render that may be stored sees its `Key` and nothing else of the visitor's request.
- Nothing of the response to a visitor's own request is kept, but for its digest.
- A key is rendered only after the site has sent one of its visitors a response that could be stored.
- A page is served only to a kind of visitor that it suits, who holds no cookie that its render looked up.
- In doubt, the request is passed to the site untouched.
"""
