# Printed by `unstale edge`. Print and load it again after a change to the map, or an upgrade.
# varnishd needs varnish-modules, and the worker's UNSTALE_EDGE_TOKEN in its environment.
vcl 4.1;

import header;
import std;
import xkey;

backend reader {
  .host = "$host";
  .port = "$port";
}

sub unstale_purge {
  # The address proves nothing, since a TLS proxy on this machine gives every visitor its own.
  if (std.getenv("UNSTALE_EDGE_TOKEN") !~ "." ||
      req.http.Authorization != "Bearer " + std.getenv("UNSTALE_EDGE_TOKEN")) {
    return (synth(403));
  }
  set req.http.Unstale-Purged = xkey.purge(req.http.Surrogate-Key);
  return (synth(200));
}

sub vcl_recv {
  if (req.method != "GET" && req.method != "HEAD") {
    if (req.method == "PURGE") { call unstale_purge; }
    if (req.method == "PRI") { return (synth(405)); }
    return (pass);
  }

  # A header that we do not know may be a credential, or change the page. VCL cannot go through a request's
  # headers, so each unknown one is given a prefix by which it is found, and then loses that again.
  header.regsub(req, "(?i)^(?!$known_header)", "Unstale-Unknown: ");
  if (req.http.Unstale-Unknown) {
    header.regsub(req, "^Unstale-Unknown: ", "");
    if (req.http.Upgrade ~ "(?i)websocket") { return (pipe); }
    return (pass);
  }

  std.collect(req.http.Cookie, "; ");
  if (req.http.Cookie ~ "$passed_cookie") { return (pass); }
  if (req.http.Accept ~ "text/event-stream") { return (pass); }
  return (hash);
}

sub vcl_miss {
  # Varnish would fetch it with a GET, which uses up a link that works only once.
  if (req.method == "HEAD") { return (pass); }
}

sub vcl_pipe {
  set bereq.http.Upgrade = req.http.Upgrade;
  set bereq.http.Connection = req.http.Connection;
}

sub vcl_backend_fetch {
  set bereq.http.Unstale-Edge = "$rules_id";
  # Vary looks at a header's first line alone, and a reader at all of them.
$collect
}

sub unstale_do_not_keep {
  set beresp.ttl = 2m; # for which requests for the URL do not wait for each other
  set beresp.uncacheable = true;
  return (deliver);
}

sub vcl_backend_response {
  set beresp.grace = 0s;
  set beresp.keep = 0s;
  std.collect(beresp.http.Cache-Status);
  std.collect(beresp.http.Cache-Control);

  if (beresp.http.Cache-Status ~ "unstale; hit$$" && beresp.http.Surrogate-Key ~ "^$site_key ") {
    set beresp.ttl = std.duration(regsub(beresp.http.Surrogate-Control, "^max-age=(\d+).*", "\1s"), 0s) - (now - bereq.time);
    set beresp.http.xkey = beresp.http.Surrogate-Key;
    unset beresp.http.Surrogate-Key;
    unset beresp.http.Surrogate-Control;
    # Something around the reader, such as a load balancer, has made it one visitor's.
    if (beresp.http.Set-Cookie || beresp.http.Cache-Control ~ "(?i)private|no-store") { call unstale_do_not_keep; }
    # A purge misses a page that is on its way here, so the worker sends a second one. That would miss a slow page too.
    if (now - bereq.time >= ${slowest_fill}s) { call unstale_do_not_keep; }
    return (deliver);
  }

  # What has no route and says that it is public, such as a stylesheet, is left to Varnish's own rules.
  if (beresp.http.Cache-Control !~ "(?i)\bpublic\b") { call unstale_do_not_keep; }
  if (beresp.http.Cache-Status ~ "unstale" && beresp.http.Cache-Status !~ "detail=no-route") { call unstale_do_not_keep; }
}

sub vcl_deliver {
  unset resp.http.xkey;
}

sub vcl_synth {
  if (req.method == "PURGE" && resp.status == 200) {
    set resp.http.Unstale-Purged = req.http.Unstale-Purged;
  }
}
