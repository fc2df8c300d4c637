"""The HTTP and WebSocket interface."""

import http.client
import json
import socket
from urllib.parse import urlsplit

import pytest
from harness import POWERED_CUBESAT, TIMEOUT, flatbridge, wait_until
from prometheus_client.parser import text_string_to_metric_families
from swapping import pair
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from wire import WHEEL, ask_wheel, read_file

pytestmark = pytest.mark.quick

WEB = ["--web-listen", "127.0.0.1:0"]
TOKEN = "0123456789abcdef+/="


def address(bench):
    return urlsplit(bench.ready.split()[-1]).netloc


def fetch(bench, path, body=None, **headers):
    connection = http.client.HTTPConnection(address(bench), timeout=TIMEOUT)
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def order(bench, command, **headers):
    response = fetch(bench, "/api/v1/command", command, **headers)
    return response.status, json.loads(response.text)


def open_socket(bench, **options):
    return connect(f"ws://{address(bench)}/api/v1/socket", proxy=None, open_timeout=TIMEOUT, **options)


def hear(link):
    return json.loads(link.recv(TIMEOUT))


def test_commands_over_http(start):
    bench = start(WHEEL, *WEB).booted()
    assert order(bench, "set wheel.voltage 7") == (200, {"text": "wheel.voltage = 7 V", "data": {"wheel.voltage": 7}})
    assert [order(bench, line)[0] for line in ["get nosuch", "nosuch", "watch wheel", "x" * 4097]] == [
        409,
        400,
        400,
        413,
    ]
    assert [fetch(bench, path).status for path in ["/", "/main.js", "/../Cargo.toml", "/api/v1/command"]] == [
        200,
        200,
        404,
        405,
    ]
    assert fetch(bench, "/", Cookie="x" * 50_000).status == 431


def test_streams_share_a_socket_and_can_be_ended(start):
    bench = start(WHEEL, *WEB).booted()
    with open_socket(bench) as link:
        assert hear(link) == {"hello": 1, "read_only": False}
        link.send(json.dumps({"id": 1, "command": "watch wheel.voltage 100Hz"}))
        assert hear(link)["data"]["wheel.voltage"] == 5
        link.send(json.dumps({"id": 2, "command": "set wheel.voltage 6"}))
        wait_until(lambda: hear(link) == {"id": 2, "done": True})
        wait_until(lambda: hear(link)["data"]["wheel.voltage"] == 6)
        link.send(json.dumps({"id": 1}))
        link.send(json.dumps({"id": 3, "command": "wait 100 ms"}))
        wait_until(lambda: hear(link) == {"id": 3, "done": True})
        link.send("nonsense")
        assert hear(link)["id"] is None
        link.send("x" * 10_000)
        with pytest.raises(ConnectionClosed):
            hear(link)


def test_a_foreign_host_or_origin_is_refused(start):
    bench = start(WHEEL, *WEB)
    for headers in [
        {"Host": "rebound.example"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ]:
        assert order(bench, "swap wheel off", **headers)[0] == 403
    with pytest.raises(InvalidStatus, match="403"):
        open_socket(bench, origin="http://other.example").close()
    assert bench.json("units")["wheel"]["mode"] == "virtual"
    assert order(bench, "swap wheel off", Origin=f"http://{address(bench)}")[0] == 200


def test_a_token_guards_every_route_and_is_needed_beyond_loopback(start, tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\r\n")
    bench = start(WHEEL + '[web]\nlisten = 0\ntoken_file = "../token"\nhosts = ["Bench.example"]')
    for path in ["/", "/main.js", "/metrics", "/api/v1/socket", "/?token=wrong"]:
        assert fetch(bench, path).status == 401
    for wrong in [{}, {"Authorization": f"Bearer {TOKEN[:-1]}"}, {"Authorization": f"Bearer {TOKEN}x"}]:
        assert order(bench, "status", **wrong)[0] == 401
    assert order(bench, "status", Authorization=f"Bearer {TOKEN}", Host="bench.example")[0] == 200
    assert order(bench, "status", Authorization=f"Bearer {TOKEN}", Host="other.example")[0] == 403
    welcome = fetch(bench, "/?token=0123456789abcdef%2B%2F%3D")
    assert (welcome.status, "HttpOnly" in welcome.headers["Set-Cookie"], TOKEN in bench.ready) == (303, True, False)
    assert fetch(bench, "/metrics", Cookie=welcome.headers["Set-Cookie"].split(";")[0]).status == 200

    (tmp_path / "bench.toml").write_text(WHEEL)
    refused = flatbridge("run", tmp_path, "--web-listen", "0.0.0.0:0")
    assert (refused.returncode, "needs a token" in refused.stderr) == (2, True)


def test_read_only_changes_nothing(start):
    bench = start(WHEEL, *WEB, "--web-read-only")
    changes = [
        "swap wheel off",
        "set wheel.speed 1",
        "fault add wheel dead",
        "pause",
        "save a",
        "timing reset",
        "wait 1",
    ]
    assert {order(bench, line)[0] for line in changes} == {403}
    assert {order(bench, line)[0] for line in ["status", "top", "get wheel", "fault kinds wheel"]} == {200}
    with open_socket(bench) as link:
        link.send(json.dumps({"id": 1, "command": "swap wheel off"}))
        assert [hear(link).get(key) for key in ("read_only", "error")] == [True, "this dashboard is read-only"]


def test_prometheus_reads_the_metrics(start):
    name = 'a"b\\c\nd'
    bench = start(f"[bench]\nname = {json.dumps(name)}\n{WHEEL}", *WEB).booted()
    samples = [it for family in text_string_to_metric_families(fetch(bench, "/metrics").text) for it in family.samples]
    found = {(sample.name.removeprefix("flatbridge_"), *sample.labels.values()): sample.value for sample in samples}
    assert (found["signal", "wheel.voltage", "V"], found["unit_power_watts", "wheel"]) == (5, 0.25)
    assert (found["ticks_total",] >= 100, found["port_frames_in_total", "wheels"]) == (True, 0)
    assert samples[0].labels["bench"] == name


@pytest.mark.slow
def test_browsers_that_never_read_hold_up_nothing(start, closing):
    bench = start(POWERED_CUBESAT, *WEB).booted()
    host, port = address(bench).split(":")
    closing(socket.create_connection((host, port))).sendall(b"GET / HTTP/1.1\r\n")
    deaf = closing(socket.create_connection((host, port)))
    deaf.sendall(b"GET /api/v1/socket HTTP/1.1\r\nHost: localhost\r\n")
    deaf.sendall(b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a\r\n\r\n")
    assert b" 101 " in deaf.recv(4096)
    for number in range(30):
        text = json.dumps({"id": number, "command": "watch * 100Hz"}).encode()
        deaf.sendall(bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text)
    bench.let_pass(2)
    assert order(bench, "status")[1]["data"]["heap_calls"] == 0


def test_each_kind_of_fault_that_is_offered_can_be_added(start):
    bench = start(POWERED_CUBESAT + '[ports.line]\nkind = "gpio"\ndirection = "in"', "--paused")
    values, count = (
        {"time": "1ms", "byte": 1, "bit": 1, "rate": 0.1, "value": 1, "length": 1, "dir": "in", "crc": "fix"},
        0,
    )
    for target in ["wheel_x", "imu.rate.x", "wheels", "line"]:
        for kind in bench.json("fault", "kinds", target):
            for options in (kind["options"], [option for option in kind["options"] if option["needed"]]):
                bench.json(
                    "fault", "add", target, kind["kind"], *(f"{it['name']}={values[it['name']]}" for it in options)
                )
            count += 1
        bench.json("fault", "clear", "all")
    assert count == 19 + 7 + 1 + 4


def test_watch_compares_the_real_unit_with_its_model(start):
    real, bench = pair(start, "uart", "nsp-wheel", real_lines='voltage = "7 V"')
    port = bench.serial("bus")
    ask_wheel(port, 0x81, bytes.fromhex("00000520"))
    read_file(port, 0x03)
    assert real.get("u.voltage") == 7
    assert bench.json("watch", "u.voltage", "--compare", "count=1")["u.voltage"] == {
        "truth": 7,
        "reported": 7,
        "real": 7,
        "model": 5,
    }


def test_an_address_that_this_machine_lacks_is_worth_trying_again(tmp_path):
    (tmp_path / "bench.toml").write_text("[bench]")
    (tmp_path / "token").write_text("0123456789abcdef")
    options = "--web-listen", "192.0.2.1:8642", "--web-token-file", tmp_path / "token"
    result = flatbridge("run", tmp_path, "--dir", tmp_path / "run", *options)
    assert (result.returncode, "cannot serve the dashboard" in result.stderr) == (1, True)
