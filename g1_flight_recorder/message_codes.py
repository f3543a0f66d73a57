"""The constants of our messages. It imports nothing, so that a controller's arbiter can use it."""

# As in GuardEvent.msg.
UNAVAILABLE, OK, TRIPPED = 0, 1, 2
STATE_NAMES = ("unavailable", "ok", "tripped")
# As in Authority.msg.
WAITING, GRANTED, REVOKED = 0, 1, 2
# As in PolicyStep.msg.
SOURCE_NONE, SOURCE_BASELINE, SOURCE_CANDIDATE, SOURCE_DAMPING = 0, 1, 2, 3
