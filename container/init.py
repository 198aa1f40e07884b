"""The container's first process. It runs a command, passes signals on, and ends with its status.

The orphans of a crashed server become children of the first process. The gateway waits only for
the children that it started, so in this place it would leave them as zombies.
"""

import os
import signal
import sys

PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
SI_KERNEL = 0x80


def run(command: list[str]) -> int:
    awaited = PASSED_ON | {signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    child = os.posix_spawnp(command[0], command, os.environ, setsigmask=())
    while True:
        received = signal.sigwaitinfo(awaited)
        # A terminal sends Ctrl-C to the child as well, and a second one would cut its grace short.
        if received.si_signo in PASSED_ON and received.si_code != SI_KERNEL:
            os.kill(child, received.si_signo)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                status = os.waitstatus_to_exitcode(ended[1])
                return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
