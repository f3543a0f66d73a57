"""Kills a recorder or its writer with SIGKILL at chosen lines of an incident's life, restarts, and checks the result.

    python kill_drill.py MODE POINTS SEED        MODE is recorder, writer or power

It forks for every life, so it runs as a process of its own. It works in /dev/shm, where inode numbers are not reused.
"""

import json
import os
import random
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from g1_flight_recorder.bundle import list_bundles, verify
from support.recorder_services import InlineWriter, ServiceRig
from support.rig import IMU, S, before_t0

WATCHED = ("spool", "workspace", "capture", "ring", "service", "writer_process", "writer", "salvage", "bag", "files")
SETTINGS = {"channels": [IMU], "pre_window_s": 0.4, "post_window_s": 0.2, "slack_s": 0.1, "sim": False}
FRAMES = 20


def forked(work):
    """Run `work` in a child. Returns whether it lived to the end."""
    if not (pid := os.fork()):
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL), "a life failed by itself"
    return status == 0


class Life:
    """One run of the recorder in `root`. `point` is (who, file, line, how many times it has been reached)."""

    def __init__(self, root, point=None, *, writer_only=False):
        self.root, self.point, self.writer_only = root, point, writer_only
        self.who, self.counts = "recorder", Counter()
        self.fired = Path(tempfile.mktemp(dir=root))

    def note(self, *words):
        with (self.root / "notes").open("a") as notes:
            notes.write(json.dumps(words) + "\n")

    def trace(self, frame, event, _):
        name = frame.f_code.co_filename
        if "/g1_" not in name or "/test/" in name or Path(name).stem not in WATCHED:
            return None
        if event == "line":
            self.counts[place := (self.who, name, frame.f_lineno)] += 1
            if (*place, self.counts[place]) == self.point and not self.fired.exists():
                self.fired.touch()
                if self.who == "writer" and not self.writer_only:
                    os.kill(os.getppid(), signal.SIGKILL)
                os.kill(os.getpid(), signal.SIGKILL)
        return self.trace

    def rig(self, **options):
        life = self

        class ForkedWriter(InlineWriter):
            def do(self, job, subject):
                def work():
                    life.who, life.counts = "writer", Counter()
                    (life.root / "reports").write_text(json.dumps(InlineWriter.do(self, job, subject)))
                    life.note_places()

                if forked(work):
                    return json.loads((life.root / "reports").read_text())
                return [{"job": job, "subject": subject, "error": "killed", "lost": True}]

        class Drilled(ServiceRig):
            writer = ForkedWriter

            def drain(self):
                super().drain()
                for incident_id in self.service.durable:
                    life.note("durable", incident_id)

        return Drilled(self.root, **SETTINGS, **options)

    def note_places(self):
        if self.point is None:
            self.note("places", [(*place, count) for place, count in self.counts.items()])

    def incident(self):
        rig = self.rig()
        rig.run(0.6)
        sys.settrace(self.trace)
        self.note("accepted", rig.freeze("first", request_id="one").incident_id)
        rig.run(0.1)
        assert rig.freeze("second").merged
        self.note("merged")
        while not rig.committed:
            rig.run(0.02)
        rig.stop()
        self.note_places()

    def restart(self, **options):
        sys.settrace(self.trace)
        self.rig(**options).stop()
        self.note_places()


def notes(root, word):
    lines = (root / "notes").read_text().splitlines() if (root / "notes").exists() else []
    return [rest[0] if rest else None for first, *rest in map(json.loads, lines) if first == word]


def journal_syncs(root):
    """From now on, keep what each fsync makes durable: a file's bytes, or a directory's entries."""
    (root / "journal").mkdir()

    def fsync(descriptor):
        path = Path(f"/proc/self/fd/{descriptor}")
        if path.is_dir():
            content = json.dumps([(entry.name, entry.inode(), entry.is_dir()) for entry in os.scandir(path)]).encode()
        else:
            content = path.read_bytes()
        (root / "journal" / str(os.fstat(descriptor).st_ino)).write_bytes(content)

    os.fsync = fsync


def cut_power(root):
    """Keep only what was synced."""

    def restore(path, inode, is_dir):
        saved = root / "journal" / str(inode)
        content = saved.read_bytes() if saved.exists() else b""
        if not is_dir:
            path.write_bytes(content)
            return
        path.mkdir()
        for name, *entry in json.loads(content or "[]"):
            restore(path / name, *entry)

    inode = (root / "out").stat().st_ino
    shutil.rmtree(root / "out")
    shutil.rmtree(root / "rings")
    restore(root / "out", inode, True)


def check(root, promised, *, merged):
    bundles, problems = list_bundles(root / "out")
    assert not problems
    assert sorted((root / "out").glob("[!.]*")) == [bundle.path for bundle in bundles]
    ours = [bundle for bundle in bundles if bundle.manifest.trigger.first_reason == "first"]
    assert len(ours) <= 1 and len(bundles) - len(ours) <= 1
    assert set(promised) <= {bundle.manifest.incident_id for bundle in ours}
    for bundle in bundles:
        assert verify(bundle).ok, verify(bundle)
        assert before_t0(bundle, "/imu") == FRAMES
    if merged:
        assert [reason.reason for reason in ours[0].manifest.trigger.reasons] == ["first", "second"]
    assert not list((root / "out").glob(".staging*")) + list((root / "out").glob(".pending/*"))
    return ours[0].manifest.status if ours else "never accepted"


def one_point(root, mode, point, second_point):
    def first_life():
        if mode == "power":
            journal_syncs(root)
        Life(root, point, writer_only=mode == "writer").incident()

    survived = forked(first_life)
    assert survived == (mode == "writer"), "the point was not reached"
    if mode == "power":
        cut_power(root)
    later = {"boot": "another", "start_ns": S} if mode == "power" else {"start_ns": 20 * S}
    forked(lambda: Life(root, second_point).restart(**later))  # The salvage is killed as well.
    assert forked(lambda: Life(root, ()).restart(**later))
    if mode == "power":
        return check(root, notes(root, "durable"), merged=False)
    return check(root, notes(root, "accepted"), merged=bool(notes(root, "merged")))


def survey(scratch):
    """Every line that an undisturbed life reaches, and every line of a salvage, with how often."""
    (root := scratch / "life").mkdir()
    assert forked(Life(root).incident)
    life = sorted({tuple(place) for places in notes(root, "places") for place in places})
    (root := scratch / "salvage").mkdir()
    forked(Life(root, next((*place[:3], 1) for place in life if place[1].endswith("bag.py"))).incident)
    assert forked(lambda: Life(root).restart(start_ns=20 * S))
    return life, sorted({tuple(place) for places in notes(root, "places") for place in places})


def main(mode, points, seed):
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        scratch = Path(name)
        ServiceRig(scratch / "warm", **SETTINGS).incident()  # The children then need no imports of their own.
        life, salvage = survey(scratch)
        life = [place for place in life if mode != "writer" or place[0] == "writer"]
        outcomes = Counter()
        for number, place in enumerate(chance.sample(life, min(points, len(life)))):
            point, second = ((*p[:3], chance.randint(1, p[3])) for p in (place, chance.choice(salvage)))
            (root := scratch / str(number)).mkdir()
            print(point, second, file=sys.stderr)
            outcomes[one_point(root, mode, point, second)] += 1
            shutil.rmtree(root)
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
