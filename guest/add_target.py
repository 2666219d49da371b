"""Appends [targets.guest-vm] to a config file, and changes nothing that is already in it."""

import json
import sys
import tomllib
from pathlib import Path


def entry(guest: Path, config: Path) -> str:
    def quoted(name: str) -> str:
        path, base = guest.resolve() / name, config.parent.resolve()
        return json.dumps(str(path.relative_to(base) if path.is_relative_to(base) else path), ensure_ascii=False)

    return f"""
[targets.guest-vm]
kind = "qemu"
device = "software"
image = {quoted("root.img")}
format = "raw"
kernel = {quoted("vmlinuz")}
initrd = {quoted("initrd")}
append = "console=ttyS0 quiet loglevel=5"
args = "{(guest / "accelerator").read_text().strip()} -m 1G -smp 1"
user = "root"
identity_file = {quoted("id_ed25519")}
"""


def main(guest: Path, config: Path) -> None:
    new = entry(guest, config)
    try:
        old = config.read_text(encoding="utf-8-sig") if config.exists() else ""
        targets = tomllib.loads(old).get("targets", {})
        if "guest-vm" not in targets:
            tomllib.loads(old + new)
            with config.open("a", encoding="utf-8") as file:
                file.write(new)
        elif targets["guest-vm"] != tomllib.loads(new)["targets"]["guest-vm"]:
            print(f"{config} has its own guest-vm, which was left as it is. The entry for this guest is:\n{new}")
            return
    except (OSError, ValueError, TypeError) as error:
        sys.exit(f"The guest is built, but {config} cannot take its entry: {error}\nThe entry is:\n{new}")
    print(f"The guest is in {guest}, and its entry in {config}. Try: pytest --target guest-vm --level smoke")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
