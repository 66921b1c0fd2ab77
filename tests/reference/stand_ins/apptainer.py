"""`apptainer exec` without privileges, for images that are folders.

The container's root is a folder of links to the image and to the mounts. Arguments and variables that name
a mount are moved under that root. A program finds any other path with `common.inside`, so it cannot see
what was not mounted.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def parse():
    parser = argparse.ArgumentParser("apptainer", allow_abbrev=False)
    parser.add_argument("--version", action="version", version="apptainer version 1.4.5")
    parser.add_argument("--silent", action="store_true")
    run = parser.add_subparsers(required=True).add_parser("exec", allow_abbrev=False)
    for flag in ("--contain", "--cleanenv", "--net", "--unsquash"):
        run.add_argument(flag, action="store_true")
    for flag in ("--workdir", "--home", "--no-mount", "--pwd", "--network"):
        run.add_argument(flag)
    run.add_argument("--mount", action="append", default=[])
    run.add_argument("image", type=Path)
    run.add_argument("command", nargs=argparse.REMAINDER)
    return parser.parse_args()


def fatal(message):
    print(f"FATAL:   {message}", file=sys.stderr)
    sys.exit(255)


def make_room(root, target):
    """Make the folders above a mount real ones, as Apptainer's underlay does, so that the image stays."""
    for above in reversed(Path(target).relative_to("/").parents):
        folder = root / above
        children = list(folder.resolve().iterdir()) if folder.is_symlink() else []
        if folder.is_symlink():
            folder.unlink()
        folder.mkdir(exist_ok=True)
        for child in children:
            (folder / child.name).symlink_to(child)


def main():
    options = parse()
    if not (options.image / "environment.json").exists():
        fatal(f"could not open image {options.image}: image format not recognized")
    home_source, _, home = options.home.rpartition(":")
    if not home_source:  # before 1.4.3 it would lie in the session's 64 MB of memory, despite --workdir
        fatal("write /home: no space left on device")
    mounts = {home: Path(home_source)}
    for row in csv.reader(options.mount):
        fields = dict(field.partition("=")[::2] for field in row)
        mounts[fields["destination"]] = Path(fields["source"])
    with tempfile.TemporaryDirectory(prefix="root-", ignore_cleanup_errors=True) as root:
        Path(root, "tmp").mkdir()
        for target, source in {"/opt": options.image / "opt", **mounts}.items():
            if not source.exists():
                fatal(f"container creation failed: mount source {source} doesn't exist")
            make_room(Path(root), target)
            Path(root + target).symlink_to(source.absolute())

        def moved(word):
            name, equals, path = word.rpartition("=")
            return name + equals + root + path if path.startswith(tuple(mounts)) else word

        env = json.loads((options.image / "environment.json").read_text().replace("{root}", root))
        env |= {name: value for name, value in os.environ.items() if name.startswith("STAND_IN_")}
        env |= {
            "HOME": root + home,
            "STAND_IN_ROOT": root,
            "STAND_IN_NETWORK": options.network or "host",
        }
        command = list(map(moved, options.command))
        done = subprocess.run(command, env=env, cwd=root + options.pwd, stdout=subprocess.PIPE, text=True)
    print(done.stdout.replace(root, ""), end="")
    status = done.returncode
    sys.exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main()
