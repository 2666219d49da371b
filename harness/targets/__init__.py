"""A transport is a byte pipe to a command on the target. The kinds differ only in how it opens and recovers."""

from pathlib import Path

from gpuvet import config
from gpuvet.targets.local import ProcessTransport
from gpuvet.targets.qemu import QemuTransport
from gpuvet.targets.ssh import SshTransport
from gpuvet.targets.transport import Transport


def transport_for(target: config.Target, folder: Path, scale: float) -> Transport:
    """`folder` is for what the transport keeps, such as a console's log; `scale` stretches its deadlines."""
    if isinstance(target, config.Ssh):
        return SshTransport(target, scale)
    if isinstance(target, config.Qemu):
        return QemuTransport(target, folder, scale)
    if isinstance(target, config.Command):
        return ProcessTransport(target.argv)
    return ProcessTransport([])
