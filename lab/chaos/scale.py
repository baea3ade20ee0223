"""The chaos run's scaled-down times, in seconds. They are together because each leans on the others."""

# Outlasts a message's 10 s of invisibility after a worker died holding it, with time left to act on it.
HOOK_TIMEOUT = 20
# No worker knows of a hook whose message was lost, so it must outlast the outages that delay the sweep.
UNANNOUNCED_HOOK_TIMEOUT = 300
# Short timeouts cost heartbeats and the lifeline's queries, so half of the terminations do without.
PLAIN_HOOK_TIMEOUT = 60
GLOBAL_TIMEOUT = 36000
SWEEP_INTERVAL = 5
# Shorter than any outage of Temporal or Kubernetes, so a clock that runs through one overrides a budget.
PATIENCE = 8
GRACE = 8
DEREGISTRATION_DELAY = 3
# Leaves time to drain after a frozen worker has sat on the notice, and ends within the longest outage.
SPOT_WARNING = 35
LONGEST_TEMPORAL_OUTAGE = 2 * HOOK_TIMEOUT
WEDGE = 1.5 * HOOK_TIMEOUT
CAPACITY_WAIT = 6
HOLD_AFTER_FORCED = 2
# Longer than anything that the faults can cause. A run in which nothing ends for this long is stuck.
STALL = 180

# The product's own: it counts time in steps of a second, and keeps some free for volumes to unmount.
CLOCK_STEP = 1.5
UNMOUNT_TIME = 5

WORKER_FLAGS = (
    f"--drain-timeout={PATIENCE}",
    "--drain-retries=1",
    f"--max-termination-grace-period={GRACE}",
    f"--sweep-interval={SWEEP_INTERVAL}",
    "--last-target-wait=5",
)
