"""Real vLLM on its CPU backend: what a hit saves, and what the cache costs when nothing hits."""

import tempfile
from statistics import median

import numpy as np

from bench.reference import timed
from harness.daemon import Daemon, wait_until
from harness.vllm_server import Server

TOKENS, ROUNDS, PAIRS = 2000, 5, 200
rng = np.random.default_rng()


def draw(tokens):
    return rng.integers(100, 40_000, tokens).tolist()


def first_token_ms(server, prompts):
    return median(timed(server.generate, prompt, 1) for prompt in prompts) * 1e3


def slowdown(plain, caching, order):
    """On one unique prompt. An engine spins for a while when idle, so the other is frozen."""
    prompt, seconds = draw(600), {}
    for server, other in [(plain, caching), (caching, plain)][::order]:
        with other.frozen():
            seconds[server] = timed(server.generate, prompt, 16)
    return seconds[caching] / seconds[plain]


def main():
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        Daemon("--disk", folder, "--disk-size", "4GiB", size="2GiB") as daemon,
        Server(None) as plain,
    ):
        daemon.start().wait_until_grown()
        plain.start().generate(draw(300), 2)
        prompts = [draw(TOKENS) for _ in range(2 * ROUNDS)]
        cold = first_token_ms(plain, prompts[:ROUNDS])
        with Server(daemon) as first:
            first_token_ms(first.start(), prompts)
            first.generate(draw(10), 4)  # its steps see the last store to its end

        with Server(daemon) as second:
            second.start().generate(draw(300), 2)
            host = first_token_ms(second, prompts[:ROUNDS])
            daemon.restart()
            wait_until(lambda: daemon.status()["attachments"])
            disk = first_token_ms(second, prompts[ROUNDS:])
            print(f"first token of {TOKENS}, median of {ROUNDS}: {cold:.0f} ms with no cache;")
            print(
                f"  in a new engine {host:.0f} ms from host memory ({cold / host:.1f}x),", end=" "
            )
            print(f"{disk:.0f} ms from disk ({cold / disk:.1f}x)")

            ratios = [slowdown(plain, second, order=(-1) ** number) for number in range(PAIRS)]
            resampled = np.median(rng.choice(ratios, (10_000, PAIRS)), axis=1)
            low, high = np.percentile(resampled, [2.5, 97.5])
            print(f"unique prompts take {median(ratios):.3f}x as long, the median of {PAIRS} pairs")
            print(f"  (95% interval {low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
