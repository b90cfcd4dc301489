"""Builds deploy/Dockerfile, and runs it with its own user and variables, on a read-only root.

It needs root. A `Node` has a network of its own, so nothing in it listens on this machine's.
"""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

from tests.interop import programs
from tests.interop.programs import ROOT, output_of

_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"
_ENTER = """root=$1 user=$2 folder=$3; shift 3
mount --bind -o ro "$root" "$root"; mount --rbind /dev "$root/dev"; mount -t proc none "$root/proc"
while [ "$1" != -- ]; do mount --bind "$1" "$root$2"; shift 2; done; shift
exec chroot --userspec="$user" "$root" setpriv --no-new-privs env -C "$folder" -i "$@"
"""


class Builder:
    def __init__(self, folder):
        (policy := folder / "policy.json").write_text(
            '{"default": [{"type": "insecureAcceptAnything"}]}'
        )
        self._policy = f"--signature-policy={policy}"
        self._storage = (
            f"--root={folder}/root",
            f"--runroot={folder}/run",
            "--storage-driver=overlay",
        )
        self._storage += ("--storage-opt=overlay.skip_mount_home=true",)
        base = self.buildah("from", self._policy, "scratch")
        self.buildah("add", base, programs.base_image(), "/")
        self.buildah("add", base, _AUTHORITIES, _AUTHORITIES)  # so that pip trusts what we do
        self.buildah(
            "config", f"--env=PIP_CERT={_AUTHORITIES}", "--env=PATH=/usr/bin:/usr/sbin", base
        )
        self.buildah("commit", self._policy, "--rm", base, "base")

    def buildah(self, *arguments):
        return output_of(programs.buildah(), *self._storage, *arguments, cwd=ROOT).strip()

    def build(self, *flags):
        flags += self._policy, "--isolation=chroot", "--pull=never", "--from=base", "--layers"
        flags += (
            "--ulimit=nofile=4096:4096",
            "--ulimit=nproc=4096:4096",
        )  # it may not raise its own
        image = self.buildah("build", *flags, "--file=deploy/Dockerfile", ".").splitlines()[-1]
        config = json.loads(self.buildah("inspect", "--type=image", image))["OCIv1"]["config"]
        return Image(Path(self.buildah("mount", self.buildah("from", self._policy, image))), config)


class Image:
    def __init__(self, root, config):
        self.root, self.config = root, config

    def command(self, env, mounts, *words):
        """`mounts` has, for each path inside, a path outside."""
        for inside, outside in mounts.items():
            (place := self.root / inside[1:]).parent.mkdir(parents=True, exist_ok=True)
            place.mkdir(exist_ok=True) if outside.is_dir() else place.touch()
        where = self.root, self.config["User"], self.config["WorkingDir"]
        pairs = (path for inside, outside in mounts.items() for path in (outside, inside))
        variables = *self.config["Env"], *(f"{name}={value}" for name, value in env.items())
        shell = "unshare", "--mount", "sh", "-ec", _ENTER, "sh"
        return [*map(str, (*shell, *where, *pairs, "--", *variables, *words))]

    def command_of(self, container, folder, facts, more_env=None, more_mounts=None):
        """Up to its arguments. `facts` has the node's name, and the values of Secrets by key."""
        env = {}
        for item in container["env"]:
            (source,) = item.get("valueFrom", {"": {}}).values()
            value = facts[source.get("fieldPath") or source["key"]] if source else item["value"]
            env[item["name"]] = re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], value)
        mounts = {
            m["mountPath"]: volume(folder / m["name"]) for m in container.get("volumeMounts", ())
        }
        words = container.get("command", self.config["Entrypoint"])
        return self.command(env | (more_env or {}), mounts | (more_mounts or {}), *words)


def volume(folder):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.chown(folder, 10001, 10001)
    return folder


class Node(ExitStack):
    def __enter__(self):
        holder = ["unshare", "--net", "sh", "-c", "ip link set lo up; echo; read end"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = self.enter_context(subprocess.Popen(holder, **pipes))
        assert self._holder.stdout.readline(), "These tests need root and iproute2."
        self.inside = ["nsenter", "--net", f"--target={self._holder.pid}"]
        return self

    def join(self, other, ours, theirs):
        """By a cable, with these addresses at its ends."""
        name, end = f"to{other._holder.pid}", other._holder.pid
        output_of(*self.inside, "ip", *f"link add {name} type veth peer {name} netns {end}".split())
        for node, address in ((self, ours), (other, theirs)):
            at_once = ["nodad"] * (":" in address)
            output_of(*node.inside, "ip", "address", "add", address, "dev", name, *at_once)
            output_of(*node.inside, "ip", "link", "set", name, "up")

    def get(self, url):
        """The body of a good answer, or else nothing."""
        command = [*self.inside, "curl", "--silent", "--fail", "--noproxy", "*", url]
        return subprocess.run(command, capture_output=True, text=True).stdout
