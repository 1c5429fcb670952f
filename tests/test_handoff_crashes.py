"""No capsule is lost or done twice, whatever is killed."""

import http.client
import random
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from support import handoff_worker, processes
from support.handoffs import Agent

CAPSULES, WORKERS, SENDERS, DEADLINE = 10_000, 8, 8, 280


@pytest.mark.timeout(DEADLINE + 120)
def test_each_accepted_capsule_ends_acknowledged_once_or_dead(gateway):
    gateway.configure(handoff={"inbox": 2000})
    alice, bob, notes = gateway.token("alice"), gateway.token("bob"), gateway.folder / "confirmed"
    servings = [gateway.serve_http() for _ in range(2)]
    ports, end = [urlsplit(serving.url).port for serving in servings], time.monotonic() + DEADLINE

    def start_worker(number):
        return subprocess.Popen([sys.executable, handoff_worker.__file__, bob, notes, str(ports[number % 2])])

    def send_share(share):
        connection, accepted = http.client.HTTPConnection("127.0.0.1", ports[share % 2]), []
        for number in range(share, CAPSULES, SENDERS):
            status, answer = 0, {}
            while status != 200:
                assert time.monotonic() < end, answer
                time.sleep(0.05 if status else 0)
                status, answer = handoff_worker.post(connection, alice, "", {"to": "bob", "task": f"task {number}"})
            accepted.append(answer["id"])
        connection.close()
        return accepted

    workers, chance, kills = [start_worker(number) for number in range(WORKERS)], random.Random(1), 0
    try:
        with ThreadPoolExecutor(SENDERS) as pool:
            shares = [pool.submit(send_share, share) for share in range(SENDERS)]
            while not all(share.done() for share in shares) or Agent(gateway, "bob").inbox():
                assert time.monotonic() < end
                time.sleep(chance.uniform(0.2, 0.6))
                number, kills = chance.randrange(WORKERS), kills + 1
                processes.kill(workers[number])
                workers[number] = start_worker(number)
                if kills % 6 == 0:
                    number = kills // 6 % 2
                    servings[number].kill()
                    servings[number] = gateway.spawn("serve", "--http", f"127.0.0.1:{ports[number]}")
    finally:
        for worker in workers:
            processes.kill(worker)

    accepted = {id for share in shares for id in share.result()}
    steps = gateway.records("log", "--handoffs", "--limit", "0")
    sent, done = (Counter(it["capsule"] for it in steps if it["step"] == step) for step in ("sent", "acknowledged"))
    dead, confirmed = Counter(Agent(gateway, "bob").inbox("--dead")), Counter(notes.read_text().split())
    print(f"{kills} workers and {kills // 6} gateways killed; {len(done)} acknowledged, {len(dead)} dead")
    assert len(accepted) == CAPSULES and kills >= 6
    assert sent == done + dead == Counter(accepted)
    assert confirmed <= done and len(dead) >= CAPSULES // 100 - 1
    gateway.run("log", "verify")
