"""fio's rdma engine. It never checks a payload, so its buffers are files that the test reads."""

import random

import pytest

from harness import counters, rxe_run, status

BLOCK, BLOCKS = 1 << 16, 64


class Job:
    """One end, whose `depth` buffers start as random bytes in a file."""

    def __init__(self, host, depth):
        self.host, self.depth, self.file = host, depth, host.directory / "buffers"
        self.file.write_bytes(random.randbytes(2 * depth * BLOCK))
        self.file.chmod(0o666)

    def start(self, *options):
        return self.host.start(
            *rxe_run("fio", "--name=job", "--ioengine=rdma", "--port=8998", *options),
            *(f"--bs={BLOCK}", f"--size={BLOCK * BLOCKS}", f"--iodepth={self.depth}"),
            *(f"--iomem=mmapshared:{self.file}", "--scramble_buffers=0"),
        )

    def buffers(self):
        data = self.file.read_bytes()
        return {data[start : start + BLOCK] for start in range(0, self.depth * BLOCK, BLOCK)}


@pytest.mark.parametrize("verb", ["write", "read", "send"])
def test_fio_fills_every_buffer_with_one_of_its_peers(ends, verb):
    a, b = ends
    # fio allows no RNR retry, so each SEND needs its receive posted from the start.
    server, client = Job(a, BLOCKS if verb == "send" else 4), Job(b, 4)
    source, target = (server, client) if verb == "read" else (client, server)

    serving = server.start("--rw=read")
    serving.wait_for(lambda: status(a)["listeners"], "the server to listen")
    client.start("--rw=write", f"--hostname={a.ipv4}", f"--verb={verb}").wait()
    serving.wait()

    assert len(source.buffers()) == source.depth
    assert not len(target.buffers() - source.buffers())
    assert counters(target.host)["bytes_received"] >= BLOCK * BLOCKS
