"""Shows progress on stderr: in place on a terminal, and otherwise in occasional lines."""

import sys
import time

LOG_SECONDS = 10
REDRAW_SECONDS = 0.2


class Progress:
    def __init__(self) -> None:
        self.phase: str | None = None
        self.is_terminal = sys.stderr.isatty()

    def __call__(self, phase: str, done: float) -> None:
        """Takes the fraction of a phase that is done, which need not start at 0."""
        now, is_new = time.monotonic(), phase != self.phase
        if is_new:
            self.phase, self.start, self.first = phase, now, done
        elif now - self.last_shown < (REDRAW_SECONDS if self.is_terminal else LOG_SECONDS):
            return
        self.last_shown: float = now
        line = f"{phase}: {done:.0%}"
        if done > self.first:
            left = (now - self.start) / (done - self.first) * (1 - done)
            line += ", {}:{:02} left".format(*divmod(round(left), 60))
        if self.is_terminal:
            print(f"\r{line}\033[K", end="", file=sys.stderr, flush=True)
        else:
            print(line, file=sys.stderr, flush=True)

    def say(self, message: str) -> None:
        self.erase()
        print(message, file=sys.stderr)

    def erase(self) -> None:
        if self.is_terminal and self.phase:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
