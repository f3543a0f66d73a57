"""The capture core with an injected clock: hours of robot time take milliseconds, and no ROS is needed."""

from collections import Counter, defaultdict
from functools import lru_cache

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.bundle.ids import IdSource
from g1_flight_recorder.bundle.incident import ChannelFacts, Origin, Qos
from g1_flight_recorder.bundle.writer import commit
from g1_flight_recorder.cdr.encode import definition_text, encode, header, shipped_schema
from g1_flight_recorder.profile import parse_profile
from g1_flight_recorder.recorder.capture import Capture
from g1_flight_recorder.recorder.clocks import MonotonicClock, SimClock
from g1_flight_recorder.recorder.requests import Request
from g1_flight_recorder.recorder.spool import remove_spool
from g1_flight_recorder.recorder.spooled_evidence import load_spool
from g1_flight_recorder.recorder.workspace import Workspace, store_key

MS, S = 10**6, 10**9
TICK_NS = 20 * MS
WALL_NS = 1_798_000_000 * S
IMU = {"topic": "/imu", "type": "sensor_msgs/Imu", "rate_hz": 50, "max_bytes": "256 KiB"}
STEPS = {"topic": "/policy_step", "type": "g1_flight_recorder/PolicyStep", "rate_hz": 50, "max_bytes": "256 KiB"}


@lru_cache(maxsize=4096)
def imu(stamp_ns):
    return encode("sensor_msgs/Imu", header=header(stamp_ns, "pelvis"), orientation={"w": 1.0})


def step(stamp_ns, **fields):
    tick = stamp_ns // TICK_NS
    known = {"clock_id": "sim", "run_id": "run", "tick": tick, "episode_step": tick, "estimate_ns": stamp_ns}
    return encode("PolicyStep", header=header(stamp_ns), **known | fields)


class Rig:
    """A recorder whose clock moves only when it is told. `now_ns` is the window time."""

    def __init__(self, tmp_path, *, sim=True, channels=(IMU, STEPS), boot="boot", start_ns=10 * S, **settings):
        rings = {"directory": str(tmp_path / "rings")} | settings.pop("rings", {})
        self.profile = parse_profile({"channels": list(channels), "rings": rings, **settings}, "test")
        self.out = tmp_path / "out"
        self.sim, self.now_ns = sim, start_ns
        self.monotonic_ns, self.wall_offset_ns = start_ns + (500 * S if sim else 0), WALL_NS
        self.clock = SimClock(*self.host_time()) if sim else MonotonicClock(boot, *self.host_time())
        self.numbers = {channel.topic: number for number, channel in enumerate(self.profile.recorded)}
        self.sequences = Counter()
        self.batches = defaultdict(list)
        self.front = self.start()
        for channel in self.profile.recorded:
            self.describe(channel.topic, latched=channel.topic in ("/run_identity", "/authority"))

    def start(self):
        """What takes samples and requests."""
        workspace = Workspace(self.profile, self.out)
        self.capture = Capture(self.profile, workspace, self.clock, IdSource(), Origin(store_key=store_key(self.out)))
        return self.capture

    def host_time(self):
        return self.monotonic_ns, self.monotonic_ns + self.wall_offset_ns

    def describe(self, topic, *, latched=False, publishers=1):
        name = self.profile.recorded[self.numbers[topic]].type
        facts = ChannelFacts(
            type=name,
            definition=definition_text(name),
            stamped=shipped_schema(name).has_header,
            offered=(Qos(latched=latched),),
            publishers_seen=publishers,
        )
        self.capture.describe(self.numbers[topic], facts)

    def publish(self, topic, payload, *, sequence=None, lose=False):
        """A message that arrives now, or one that uses up its sequence number and never arrives."""
        self.sequences[topic] += 1
        if not lose:
            number = self.sequences[topic] if sequence is None else sequence
            self.batches[self.numbers[topic]].append((payload, self.monotonic_ns, self.host_time()[1], number, 0))

    def advance(self, step_ns, *, real_ns=None, clock=True):
        self.now_ns += step_ns
        self.monotonic_ns += step_ns if real_ns is None else real_ns
        if self.sim and clock:
            self.clock.feed(self.monotonic_ns, self.now_ns)

    def drain(self):
        self.clock.advance(*self.host_time())
        batches, self.batches = self.batches, defaultdict(list)
        self.front.take(batches)

    def healthy_tick(self):
        if "/imu" in self.numbers:
            self.publish("/imu", imu(self.now_ns))
        if "/policy_step" in self.numbers:
            if not self.sequences["/run_identity"]:
                self.publish("/run_identity", encode("RunIdentity", run_id="run", baseline={"name": "walk"}))
            self.publish("/policy_step", step(self.now_ns))

    def run(self, seconds, tick=None):
        """Advance in control ticks, publishing with `tick` after each."""
        for _ in range(round(seconds * S / TICK_NS)):
            self.advance(TICK_NS)
            (tick or self.healthy_tick)()
            self.drain()

    def freeze(self, reason="", *, t0_ns=None, **fields):
        if t0_ns is not None:
            fields |= {"t0_ns": t0_ns, "clock_id": self.clock.clock_id}
        return self.front.freeze(Request(reason, **fields))

    def commit(self):
        """Commit every closed incident in this process, and open the bundles."""
        paths = []
        for incident_id in list(self.capture.pending):
            spool = self.capture.workspace.spool_dir / incident_id
            paths.append(commit(load_spool(self.capture.release(incident_id), [spool]), self.out))
            remove_spool(spool)
        return [open_bundle(path) for path in paths]

    def finish(self, tick=None):
        """Run until no incident is open, and return the one bundle."""
        while self.capture.open:
            self.run(0.1, tick)
        (bundle,) = self.commit()
        return bundle

    def incident(self, tick=None, reason="", **fields):
        """Four seconds, a request, and its bundle."""
        self.run(4, tick)
        assert self.freeze(reason, **fields).accepted
        return self.finish(tick)


def channel(bundle, topic):
    return next(record for record in bundle.manifest.channels if record.topic == topic)


def before_t0(bundle, topic):
    return int((bundle.evidence.tracks[topic].window_ns <= bundle.manifest.window.t0_ns).sum())
