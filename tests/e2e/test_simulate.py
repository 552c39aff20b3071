"""`kvdepot simulate`."""

import json
from xml.etree import ElementTree

import pytest

from harness import traces
from harness.daemon import cli
from harness.traces import BLOCK

# With room for 3 blocks, LRU hits 0, 0, 1 and 1 of these, and the optimum 0, 0, 2 and 1.
REQUESTS = [[1, 2], [3, 4], [1, 2], [3, 4]]
GOOD = '{"input_length": 512, "hash_ids": [1]}\n'


@pytest.fixture
def trace(tmp_path):
    return traces.write(tmp_path / "trace.jsonl", REQUESTS)


def test_small_trace_gives_the_counts_worked_out_by_hand(trace):
    result = traces.simulate(trace, 3, "--policy", "lru", "--compare")
    counts = [
        result[name] // BLOCK for name in ("input_tokens", "hit_tokens", "optimum_hit_tokens")
    ]
    assert counts == [8, 2, 3]
    table = cli("simulate", trace, "--capacity-tokens", 3 * BLOCK, "--policy", "lru").stdout
    assert [line.split() for line in table.splitlines()[1:]] == [
        ["capacity_tokens", "hit_tokens", "input_tokens", "hit_ratio"],
        ["1536", "1024", "4096", "25.0%"],
    ]


def test_only_whole_blocks_count(tmp_path):
    path = tmp_path / "trace.jsonl"
    path.write_text('{"input_length": 1500, "hash_ids": [1, 2, 3]}\n' * 2)
    sizes = [f"--capacity-tokens={tokens}" for tokens in (10**15, 511, 1023)]
    result = json.loads(cli("simulate", path, *sizes, "--json").stdout)
    assert result["input_tokens"] == 4 * BLOCK
    assert [row["hit_tokens"] for row in result["results"]] == [0, BLOCK, 2 * BLOCK]


@pytest.mark.parametrize("model", ["--shape=32x8x128x2", "--token-bytes=128KiB"])
def test_capacity_in_bytes_follows_the_model(trace, model):
    result = json.loads(cli("simulate", trace, "--capacity-bytes=200MiB", model, "--json").stdout)
    assert (result["capacity_tokens"], result["capacity_bytes"]) == (3 * BLOCK, 192 << 20)


def test_trace_saved_another_way_gives_the_same(trace):
    clean = traces.simulate(trace, 3)
    trace.write_bytes(b"\xef\xbb\xbf" + trace.read_bytes().replace(b"\n", b"\r\n \r\n").strip())
    assert traces.simulate(trace, 3) == clean


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"input_length": 512, "hash_ids": [1', "not valid JSON"),
        ("[1]", "must be an object"),
        ('{"hash_ids": [1]}', "input_length is missing"),
        ('{"input_length": 512}', "hash_ids is missing"),
        ('{"input_length": -1, "hash_ids": []}', "input_length must be"),
        ('{"input_length": 1e999, "hash_ids": []}', "too large"),
        ('{"input_length": 512, "hash_ids": 1}', "must be a list"),
        ('{"input_length": 1024, "hash_ids": [1, "2"]}', "hash_ids[1] is not an integer"),
        ('{"input_length": 2048, "hash_ids": [1]}', "one for each block of 512"),
        ('{"input_length": 64, "hash_ids": [1, 2, 3, 4]}', "one for each block of 512"),
        pytest.param(" " * (5 << 20), "longer than 4.00 MiB", id="long"),
    ],
)
def test_malformed_line_is_reported_with_its_number(trace, line, cause):
    trace.write_text(f"{GOOD}\n{line}\n{GOOD}")
    result = cli("simulate", trace)
    assert (result.returncode, result.stdout) == (1, "")
    assert "line 3: " in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--capacity-tokens=-1", "not a number of tokens"),
        ("--capacity-bytes=1GiB", "needs --shape or --token-bytes"),
        ("--shape=32x8", "such as 32x8x128x2"),
        ("--shape=32x0x128x2", "a token must take"),
        ("--policy=best", "--policy"),
    ],
)
def test_bad_option_is_named(trace, option, cause):
    result = cli("simulate", trace, option)
    assert result.returncode == 2
    assert cause in result.stderr


def test_files_that_cannot_be_used_are_named(trace, tmp_path):
    (tmp_path / "empty").touch()
    assert "cannot open" in cli("simulate", tmp_path / "absent").stderr
    assert "cannot read" in cli("simulate", tmp_path).stderr
    assert "has no requests" in cli("simulate", tmp_path / "empty").stderr
    assert "cannot write" in cli("simulate", trace, "--svg", tmp_path).stderr
    assert "would overwrite" in cli("simulate", trace, "--svg", trace).stderr


def test_chart_has_a_curve_for_each_policy_and_the_name_as_text(tmp_path):
    path, svg = traces.write(tmp_path / "<b>&é\x1b", traces.chats(300, 20)), tmp_path / "chart.svg"
    result = cli("simulate", path, "--svg", svg)
    assert "\x1b" not in result.stdout
    root = ElementTree.parse(svg).getroot()
    texts = [text.text for text in root.findall(".//{*}text")]
    assert {'Hit ratio of "<b>&é\\u001b"', "default", "LRU", "optimum"} <= set(texts)
    default, lru, optimum = (
        [float(point.split(",")[1]) for point in curve.get("points").split()]
        for curve in root.findall(".//{*}polyline")
    )
    assert len(default) == len(result.stdout.splitlines()) - 2
    assert all(best <= min(others) for best, *others in zip(optimum, default, lru, strict=True))
