"""Holds 64 MiB and burns 3 s of CPU under Pyroscope's SDK, which pushes to the address given."""

import sys
import time

import pyroscope


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def hoard():
    return [bytearray(1 << 20) for _ in range(64)]


pyroscope.configure(
    application_name="shop",
    server_address=sys.argv[1],
    tags={"region": "eu west"},
    upload_interval=1,
    mem_enabled=True,
)
held = hoard()
with pyroscope.tag_wrapper({"endpoint": "/cart"}):
    burn(3)
print("ready", flush=True)
# The test ends the program once the profiles have arrived.
sys.stdin.read()
