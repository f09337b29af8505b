def edge_line(kind="varnish", url="http://127.0.0.1:1", more=""):
    """A line for the top of a map. Nothing is sent to the default URL: those tests run no worker."""
    return f'edge = {{ kind = "{kind}", url = "{url}"{more and ", "}{more} }}\n'


TRUSTED = 'trusted_proxies = ["127.0.0.1"]\n'
