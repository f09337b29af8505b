"""One HTTP policy for the WSGI middleware, the ASGI middleware and the proxy, which are its drivers.

The rule: a stored page is rendered from its key alone, and the key holds what that render read.

The map is the user's `unstale.toml`. A render log says what one render read. A middleware makes that itself,
and the proxy gets it from an agent inside the site, or has none. The worker drops a page when a commit
changes its rows, and sends orders to refresh pages.

A `Bypass` is a reason with a detail. As a state or an outcome, it sends the request to the site. As
`why_no_page` or `not_stored`, it only says why nothing was stored.

Read the files in this order:

| File | Job |
|---|---|
| `machine` | The states of one request, and the pure step between them. Start with its diagram |
| `lookups` | What a render read of its request |
| `request`, `headers`, `key` | A visitor, their key for given lookups, and whether a render suits them |
| `serve` | Runs the machine against Redis, until there is an answer or the site must run |
| `origin`, `render`, `response` | One run of the site, and whether its response is a page |
| `delivery`, `resume` | What the visitor is sent during that run |
| `storing`, `history`, `life` | What a finished run leaves in Redis, and for how long it is served |
| `page`, `comparison` | A page as it is stored and sent, and whether two are the same |
| `cutting`, `slots` | The values in a page that each visitor gets their own of |
| `fills` | A page that the site's agent must pass for each visitor, and make tokens for |
| `edge`, `edge_rules` | Which hits Varnish or a CDN may keep, and for how long |
| `set_cookies` | Whether all visitors may be set the same cookie |
| `reader`, `orders` | What drivers call: for a visitor's request, or for the worker's order |
| `messages`, `target`, `forwarded` | Requests and replies, a URL's route, and a request's scheme and host |
| `context`, `memory`, `recent`, `leases`, `tally` | What one process keeps: hot pages, leases and counts |

Invariants:

- A render that may be stored sees its `Key`, and nothing else of the visitor's request.
- Nothing of the response to a visitor's own request is stored, but for the names that it looked up, and a
  digest of any cookie of `vary_cookies` that it sets.
- A URL's key is rendered only after the site has sent one of its visitors a response that could be stored.
- A render from a key reaches only visitors who agree with that key on all that it looked up.
- A page is never served past its life, except as a fallback while the site fails.
- In doubt, the request bypasses the cache.
"""
