"""How a run ends."""

import signal

from ..errors import ExitCode
from ..records import Verdict

EXIT_CODES = {
    Verdict.PASS: ExitCode.PASSED,
    Verdict.FAIL: ExitCode.FAILED,
    Verdict.ERROR: ExitCode.NO_EVIDENCE,
}


def end_on_signals() -> None:
    """A cancelled job ends as on Ctrl-C, and a second signal can't cut its reports short."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # `nohup` has its say
        numbers.append(signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)
