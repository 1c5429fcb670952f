"""Usage: python scripted FOLDER [PORT]. FOLDER holds the script, and receives a record of what happens."""

import sys
from pathlib import Path


def main() -> None:
    # The gateway passes on no PYTHONPATH.
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    from support.scripted.server import Server
    from support.scripted.state import State

    server = Server(State(Path(sys.argv[1])))
    if server.state.script.transport == "stdio":
        from support.scripted.over_stdio import serve_stdio

        serve_stdio(server)
    else:
        from support.scripted.over_http import serve_http

        serve_http(server, int(sys.argv[2]))


if __name__ == "__main__":
    main()
