"""Purges Varnish or a CDN. A copy there ends by itself within `max_staleness`, so a purge only hastens that.

| File | Job |
|---|---|
| `purger` | The worker's task: follows the journal of drops, and sends purges |
| `backlog`, `allowance` | Which keys are to be purged and when, and how many a rate limit allows. No I/O |
| `service` | What a kind of edge must provide |
| `varnish`, `fastly`, `cloudflare` | Each one's limits, its purge request and its own configuration |

`reader/edge.py` gives pages their keys and lifetimes, by the rules in `reader/edge_rules.py`.
"""

from unstale.config.edge import EdgeKind
from unstale.daemon.edge.cloudflare import CLOUDFLARE
from unstale.daemon.edge.fastly import FASTLY
from unstale.daemon.edge.service import Service
from unstale.daemon.edge.varnish import VARNISH

SERVICES: dict[EdgeKind, Service] = {"varnish": VARNISH, "fastly": FASTLY, "cloudflare": CLOUDFLARE}
