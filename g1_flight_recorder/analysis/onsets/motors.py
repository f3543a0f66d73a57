"""The onsets of motors that need more than a range: fault codes, and commands that no motor follows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from g1_flight_recorder.analysis.derived import by_joint, table
from g1_flight_recorder.analysis.onsets import healthy
from g1_flight_recorder.analysis.onsets.moments import sample_moment
from g1_flight_recorder.analysis.onsets.onset import Onset
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.analysis.torque_law import tolerance_nm
from g1_flight_recorder.profile import Profile

NOT_FOLLOWED = "commands_not_followed"
# Motors fail one at a time, or a limb at a time. More of them than that, within this long, have a common cause.
MANY_LEAST, MOST_SHARE, TOGETHER_S = 4, 0.6, 0.3
# A healthy Go2's torques are off by up to a quarter of their size while it trots.
FAR_OFF_SHARE = 0.35
STRIDE_S = healthy.STRIDE_NS / 1e9
_OF_ONE_MOTOR = ("torque_mismatch", "tracking_error")


def fault_codes(reading: Reading, _: Profile) -> Iterator[Onset]:
    """Each motor's first fault code, by name. A warning is no fault."""
    if not (codes := reading.signal("motor_fault")):
        return
    robot, values = reading.robot, np.nan_to_num(table(codes)).astype(np.int64)
    faulty = values & ~(robot.warning_bits if robot else 0) != 0
    for column in np.flatnonzero(faulty.any(axis=0)):
        row, joint = int(faulty[:, column].argmax()), codes.labels[column]
        present, code = healthy.was_there(reading, codes, row), int(values[row, column])
        moment = sample_moment(reading, codes, row, present=present)
        detail = robot.describe_fault(code) if robot else f"fault code {code:#x}"
        time_s = reading.seconds(moment.time_ns)
        yield Onset("motor_fault", joint, time_s, moment, joint, code, already_present=present, detail=detail)


def broken_commands(reading: Reading, _: Profile) -> Iterator[Onset]:
    """The first joint target on a robot's wire that is not a number. Our own messages use NaN for "no target"."""
    sent = reading.signal("commanded_position")
    if not sent or reading.sources[sent.topic].role.name == "command" or "raw_action" in reading.recorded:
        return
    for row, column in np.argwhere(~np.isfinite(table(sent)))[:1].tolist():
        present, joint = healthy.was_there(reading, sent, row, column), sent.labels[column]
        moment = sample_moment(reading, sent, row, present=present, per_tick=True)
        found = ("command", joint, reading.seconds(moment.time_ns), moment, joint, float(sent.values[row, column]))
        yield Onset(*found, unit=sent.unit, judged_by="limit", already_present=present)


def with_common_cause(onsets: list[Onset], reading: Reading) -> list[Onset]:
    """If many motors leave their commands together, one onset says so, and none of them is blamed from then on."""
    own = sorted((onset for onset in onsets if onset.kind == "torque_mismatch"), key=lambda onset: onset.time_s)
    for first in own:
        joined = sum(0 <= onset.time_s - first.time_s <= TOGETHER_S for onset in own)
        opens_s = reading.seconds(healthy.begins_ns(reading))
        spans_s = (first.time_s, TOGETHER_S), (max(first.time_s + TOGETHER_S - STRIDE_S, opens_s), STRIDE_S)
        many = joined >= max(MANY_LEAST, len(reading.manifest.robot.joint_order) / 3)
        if many or any(_most_disobey(reading, *span_s) for span_s in spans_s):
            detail = (
                "most motors under load don't give the commanded torque, so no single motor is at fault: they may "
                "obey another controller, protect themselves, or lack power"
            )
            common = Onset(
                NOT_FOLLOWED, "", first.time_s, first.moment, already_present=first.already_present, detail=detail
            )
            return [common, *(o for o in onsets if o.kind not in _OF_ONE_MOTOR or o.time_s < first.time_s)]
    return onsets


def _most_disobey(reading: Reading, from_s: float, length_s: float) -> bool:
    """Whether most of the motors that bear a load in this span are far from their commanded torque."""
    asked, torque = reading.signal("commanded_torque"), reading.signal("joint_torque")
    if not (asked and torque):
        return False
    rows = (asked.time_s >= from_s) & (asked.time_s <= from_s + length_s)
    asked_nm, given_nm = asked.values[rows], by_joint(torque, asked.labels)[rows]
    size_nm = np.sqrt(np.nan_to_num(np.maximum(asked_nm**2, given_nm**2)).mean(axis=0))
    error_nm = np.sqrt(np.nan_to_num((asked_nm - given_nm) ** 2).mean(axis=0))
    loaded = size_nm > tolerance_nm(reading, asked.labels) / 2  # A joint that bears no load shows nothing either way.
    far_off = int((error_nm > FAR_OFF_SHARE * size_nm)[loaded].sum())
    return far_off >= max(MANY_LEAST, MOST_SHARE * int(loaded.sum()))
