"""nginx's proxy_cache, set up as well as its manual allows."""

from benchmarks.lab import find
from unstale.demo.servers import free_port

NGINX = "nginx"
CONFIG = """
daemon off; pid nginx.pid; error_log stderr;
user root;  # so that its workers can reach the folder. It is ignored unless root starts nginx
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    proxy_cache_path cache keys_zone=pages:10m inactive=1d;
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://127.0.0.1:{site_port};
            proxy_set_header Host $host;
            proxy_cache pages;
            proxy_cache_key $host$uri;  # with no query, or each click id would be a miss
            proxy_cache_valid 200 {seconds}s;
            proxy_cache_lock on;
            proxy_cache_background_update on;
            proxy_cache_use_stale updating error timeout http_500 http_502 http_503 http_504;
            add_header X-Cache $upstream_cache_status always;
        }}
    }}
}}
"""


def start_nginx(contender, seconds):
    """In front of the contender's site. A page is fresh for `seconds`."""
    contender.port = free_port()
    config = contender.folder / "nginx.conf"
    config.write_text(CONFIG.format(port=contender.port, site_port=contender.site_port, seconds=seconds))
    contender.start(find("nginx"), "-p", contender.folder, "-e", "stderr", "-c", config)
    contender.wait_until_up()


def empty_nginx(contender):
    """The free nginx has no command for it, so owners delete its files."""
    for file in (contender.folder / "cache").iterdir():
        file.unlink(missing_ok=True)


def nginx_hit(headers):
    return headers["x-cache"] in ("HIT", "STALE", "UPDATING")
