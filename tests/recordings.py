"""Reading a recording with PyPI's mcap, and replaying it."""

import json

from harness import flatbridge
from mcap.reader import make_reader


def parts(folder):
    return sorted(folder.glob("*.mcap"))


def messages(folder, *topics):
    """The topic, the bench time and the content of each, in the order of time."""
    found = []
    for path in parts(folder):
        with path.open("rb") as file:
            for _, channel, message in make_reader(file, validate_crcs=True).iter_messages(topics or None):
                found.append((channel.topic, message.log_time / 1e9, json.loads(message.data)))
    return found


def joined(found):
    """Makes one message of the bytes that a port had at one instant, since the kernel may split them anywhere."""
    whole = []
    for topic, time, content in sorted(found, key=lambda message: message[0]):
        is_bytes = set(content) == {"direction", "bytes"}
        if is_bytes and whole and whole[-1][:2] == (topic, time) and whole[-1][2]["direction"] == content["direction"]:
            content = {**content, "bytes": f"{whole.pop()[2]['bytes']} {content['bytes']}"}
        whole.append((topic, time, content))
    return whole


def assert_replays(*arguments, **options):
    result = flatbridge("replay", *arguments, **options)
    assert (result.returncode, "\nno divergence\n" in result.stdout) == (0, True), result.stdout + result.stderr
    return result.stdout
