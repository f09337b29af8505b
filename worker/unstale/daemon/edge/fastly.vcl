# Printed by `unstale edge`. Print and enter it again after a change to the map, or an upgrade.
# The service's host is $host, port $port. Leave the Host header as it is, and the query in the cache key.
# Add these two VCL snippets, each with a higher priority number than any of your own.

# Snippet of type recv

set req.http.Unstale-Edge = "$rules_id";
if (fastly.ff.visits_this_service == 0) {
  set req.http.X-Forwarded-Proto = req.protocol;
}
# The readers make requests for one page wait for each other.
set req.hash_ignore_busy = true;

# A header that we do not know may be a credential, or change the page. VCL can only count them.
declare local var.known INTEGER;
$count_known
if (std.count(req.headers) > var.known) { return(pass); }

if (req.http.Cookie ~ {"$passed_cookie"}) { return(pass); }
if (req.http.Accept ~ "text/event-stream") { return(pass); }
# Fastly would fetch it with a GET, which uses up a link that works only once.
if (req.method == "HEAD") { return(pass); }

# Snippet of type fetch

# Of the URLs that have a route, only a reader's hit with our key is kept.
std.collect(beresp.http.Cache-Status);
std.collect(beresp.http.Cache-Control);
if (beresp.http.Cache-Status ~ "unstale; hit$$" && beresp.http.Surrogate-Key ~ "^$site_key ") {
  # Something around the reader, such as a load balancer, may have made it one visitor's.
  if (beresp.http.Set-Cookie || beresp.http.Cache-Control ~ "(?i)private|no-store") { set beresp.cacheable = false; }
  set beresp.stale_while_revalidate = 0s;
  set beresp.stale_if_error = 0s;
  return(deliver);
}
# What has no route and says that it is public, such as a stylesheet, is left to Fastly's own rules.
if (beresp.http.Cache-Control !~ "(?i)\bpublic\b" ||
    (beresp.http.Cache-Status ~ "unstale" && beresp.http.Cache-Status !~ "detail=no-route")) {
  set beresp.cacheable = false;
  return(deliver);
}
