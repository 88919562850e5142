"""A worker that waits for the next request outside Trio must not hold up Trio's other work. A pipe is the device."""

import os
import threading

import pytest
import trio

from guardfs.compat import pyfuse3_loop

PATIENCE = 20


async def from_a_thread(send):
    threading.Timer(0.05, trio.lowlevel.current_trio_token().run_sync_soon, [send]).start()


async def after_a_deadline(send):
    await trio.sleep(0.05)
    send()


async def after_many_steps(send):
    for _ in range(50):
        await trio.lowlevel.checkpoint()
    send()


@pytest.mark.parametrize("other_work", [from_a_thread, after_a_deadline, after_many_steps])
def test_other_work_goes_on_between_two_requests(other_work, monkeypatch):
    monkeypatch.setattr(pyfuse3_loop, "_BURST_SECONDS", 2 * PATIENCE)
    device, kernel = os.pipe()

    async def main():
        assert pyfuse3_loop._poller_with_trio(device) is not None
        pacer, is_served = pyfuse3_loop._Pacer(device), trio.Event()

        async def work():
            await is_served.wait()
            await other_work(lambda: os.write(kernel, b"2"))

        with trio.fail_after(PATIENCE):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(work)
                await trio.sleep(0.01)
                os.write(kernel, b"1")
                await pacer.wait_readable(device)
                assert os.read(device, 1) == b"1"
                is_served.set()
                await pacer.wait_readable(device)
                assert os.read(device, 1) == b"2"

    try:
        trio.run(main)
    finally:
        os.close(device)
        os.close(kernel)
