"""nginx as the yardstick: the cheapest hop that a well-known proxy can make."""

from contextlib import AbstractContextManager
from pathlib import Path
from string import Template

from .processes import LOOPBACK, Server, free_port, serving

INSTALL_HINT = (
    "nginx is not installed: run `sudo apt install nginx-light` or `brew install nginx`, "
    "or leave it out with --paths direct,counterfoil"
)

# With no master, the one worker is the process whose time and memory are read.
# Buffer sizes are nginx's defaults; larger ones would relay a 1 MB call faster.
CONFIG = Template("""\
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events { worker_connections 1024; }
http {
    access_log off;
    keepalive_requests 100000000;
    client_max_body_size 0;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    upstream tools {
        server $host:$upstream_port;
        keepalive 64;
        keepalive_requests 100000000;
    }
    server {
        listen $host:$port;
        location / {
            proxy_pass http://tools;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
            proxy_request_buffering off;
        }
    }
}
""")


def in_front_of(upstream: Server, program: str, folder: Path) -> AbstractContextManager[Server]:
    port = free_port()
    config = folder / "nginx.conf"
    config.write_text(CONFIG.substitute(host=LOOPBACK, port=port, upstream_port=upstream.port))
    return serving([program, "-p", folder, "-c", config], port, folder / "nginx.log")
