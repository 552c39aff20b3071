"""vLLM's server on its CPU backend, from the environment that $KVDEPOT_VLLM_CPU names."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

from harness.daemon import wait_until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# As in docs/vllm.md.
CONNECTOR = {
    "kv_connector": "DepotConnector",
    "kv_connector_module_path": "kvdepot.vllm",
    "kv_role": "kv_both",
}
ENVIRONMENT = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_SERVER_DEV_MODE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, daemon, *arguments, model=MODEL):
        """With no `daemon`, it runs without the connector."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        # That build's `vllm` script does not start, since its package has another name.
        command = [Path(os.environ["KVDEPOT_VLLM_CPU"]) / "bin/python", "-m"]
        command += ["vllm.entrypoints.openai.api_server", "--model", model]
        command += f"--host 127.0.0.1 --port {port} --dtype float32 --enforce-eager".split()
        command += ["--max-model-len", "4096", *arguments]
        env = os.environ | ENVIRONMENT
        if daemon:
            command += ["--kv-transfer-config", json.dumps(CONNECTOR)]
            env["KVDEPOT_SOCKET"] = daemon.socket
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            command, env=env, stdout=self.log, stderr=self.log, start_new_session=True
        )

    def last_words(self):
        self.log.seek(0)
        return self.log.read()[-30000:]

    def serving(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(0.2)
            raise AssertionError(self.last_words())
        with contextlib.suppress(urllib.error.URLError), _direct.open(f"{self.url}/health"):
            return True
        return False

    def start(self):
        wait_until(self.serving, timeout=600)
        return self

    def _complete(self, prompt, count, **options):
        options |= {"temperature": 0, "return_token_ids": True, "ignore_eos": True}
        body = json.dumps({"prompt": prompt, "max_tokens": count, **options}).encode()
        headers = {"Content-Type": "application/json"}
        return _direct.open(urllib.request.Request(f"{self.url}/v1/completions", body, headers))

    def first_logprob(self, prompt):
        with self._complete(prompt, 1, logprobs=0, return_tokens_as_token_ids=True) as response:
            return json.load(response)["choices"][0]["logprobs"]["token_logprobs"][0]

    def stream(self, prompt, count, **options):
        """Yields the greedy tokens as they come."""
        with self._complete(prompt, count, stream=True, **options) as response:
            for line in response:
                if line.startswith(b"data: {"):
                    assert b'"choices"' in line, self.last_words()
                    yield from json.loads(line[6:])["choices"][0]["token_ids"]

    def generate(self, prompt, count, **options):
        return list(self.stream(prompt, count, **options))

    def reset_own_cache(self):
        """False while it has blocks in use."""
        with _direct.open(f"{self.url}/reset_prefix_cache", b"") as response:
            return json.load(response)["success"]

    @contextlib.contextmanager
    def frozen(self):
        os.killpg(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(self.process.pid, signal.SIGCONT)

    def kill(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.log.close()
