"""Decides from a replica's probes whether it is fit for work, and whether another replica is fitter."""

from activities.model.values import Value

# A probe that takes longer than this is slow. A termination makes some thirty calls in a row.
SLOW_PROBE = 1.0
FAILURES_TO_BE_CUT_OFF = 2
ROUNDS_TO_BE_SLOW = 3
ROUNDS_TO_RECOVER = 3


class Reading(Value):
    """One round of probes by one replica."""

    replica: str = ""
    problems: dict[str, str] = {}  # This maps each service that failed its probe to the reason.
    throttled: tuple[str, ...] = ()  # These failed by a rate limit, which all replicas share.
    # These are faults beside the probes, such as one endpoint that is lost. They stop no clock.
    ailments: dict[str, str] = {}
    seconds: float = 0  # The slowest probe took this long.

    @property
    def lost(self) -> dict[str, str]:
        return self.ailments | {
            name: why for name, why in self.problems.items() if name not in self.throttled
        }

    @property
    def is_bad(self) -> bool:
        return bool(self.lost) or self.seconds > SLOW_PROBE

    def is_much_better_than(self, own: "Reading") -> bool:
        """Whether the replica that made this reading should do the work of the one that made `own`."""
        if self.replica == own.replica or self.lost:
            return False
        return bool(own.lost) or own.seconds > max(SLOW_PROBE, 3 * self.seconds)


class Fitness(Value):
    """What a replica's latest rounds of probes say about it."""

    latest: Reading = Reading()
    failures: int = 0  # These three count rounds in a row.
    bad_rounds: int = 0
    good_rounds: int = 0
    is_in_doubt: bool = False

    @property
    def is_cut_off(self) -> bool:
        return self.failures >= FAILURES_TO_BE_CUT_OFF

    @property
    def complaint(self) -> str:
        return "; ".join(self.latest.lost.values()) or "its calls to other services are slow"

    def after(self, reading: Reading) -> "Fitness":
        bad, good = (self.bad_rounds + 1, 0) if reading.is_bad else (0, self.good_rounds + 1)
        stays_in_doubt = self.is_in_doubt and good < ROUNDS_TO_RECOVER
        return Fitness(
            latest=reading,
            failures=self.failures + 1 if reading.lost else 0,
            bad_rounds=bad,
            good_rounds=good,
            is_in_doubt=bool(reading.lost) or bad >= ROUNDS_TO_BE_SLOW or stays_in_doubt,
        )
