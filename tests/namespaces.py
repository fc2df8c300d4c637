"""Hosts on one machine: network namespaces on a switch of their own, with no way out. They need no root."""

import re
import subprocess


class Namespace:
    def __init__(self, *launcher):
        # It lasts as long as this process, which ends with its standard input.
        command = [*launcher, "sh", "-c", "echo; exec cat"]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline(), "this user may not make namespaces"
        self.launcher = ("nsenter", f"--target={self.holder.pid}", "--user", "--net", "--preserve-credentials")

    def run(self, script):
        result = subprocess.run([*self.launcher, "sh", "-ec", script], capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def close(self):
        self.holder.communicate()


class Switch:
    """The hosts get the addresses 10.0.0.1, 10.0.0.2 and so on."""

    def __init__(self, *names):
        self.own, self.hosts = Namespace("unshare", "--user", "--map-root-user", "--net"), {}
        self.own.run("ip link add name switch type bridge mcast_snooping 0; ip link set dev switch up")
        for number, name in enumerate(names, 1):
            host = self.hosts[name] = Namespace(*self.own.launcher, "unshare", "--net")
            self.own.run(
                f"ip link add name to-{name} type veth peer name eth0 netns {host.holder.pid};"
                f"ip link set dev to-{name} master switch up"
            )
            host.run(
                f"ip link set dev lo up; ip address add 10.0.0.{number}/24 dev eth0; ip link set dev eth0 up;"
                "ip route add 224.0.0.0/4 dev eth0"
            )
        self.launchers = {name: host.launcher for name, host in self.hosts.items()}

    def filter(self, name, rule):
        """Adds a rule of nftables for all that a host receives."""
        self.hosts[name].run(
            "nft add table inet test; nft add chain inet test in '{ type filter hook prerouting priority 0; }';"
            f"nft add rule inet test in iifname eth0 '{rule}'"
        )

    def counts(self, name):
        """The packets that each rule with a `counter` has had."""
        return [int(count) for count in re.findall(r"packets (\d+)", self.hosts[name].run("nft list ruleset"))]

    def plug(self, name, is_plugged):
        """The host's own link stays up, so it learns of this only by silence."""
        self.own.run(f"ip link set dev to-{name} {'master switch' if is_plugged else 'nomaster'}")

    def close(self):
        for namespace in [*self.hosts.values(), self.own]:
            namespace.close()
