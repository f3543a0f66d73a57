"""The walking G1 in a lane."""

import subprocess
import sys

import h5py
import pytest

from g1_flight_recorder.replay.lane import g1
from g1_flight_recorder.sim.faults import Fault
from g1_state_tools.lanes import Lane, read_start_state
from g1_state_tools.lanes.mujoco_backend import with_controller_state
from g1_state_tools.store.start_state import write_start_states
from support.toy_lane import bits, run

pytestmark = pytest.mark.slow

ELSEWHERE = """
import sys
from g1_state_tools.lanes import Lane, open_backend

lane = Lane(open_backend("g1_flight_recorder.replay.lane:g1"))
lane.load(sys.argv[1])
for _ in range(150):
    lane.step()
lane.save_start_state(sys.argv[2])
"""


@pytest.fixture(scope="module")
def rollout(tmp_path_factory):
    """150 steps from mid-stride. A push knocks the robot down in them, which amplifies any error."""
    folder, lane = tmp_path_factory.mktemp("g1"), Lane(g1())
    run(lane, 60)
    push = Fault("push", start_s=2.5, duration_s=0.2, size=600.0)
    write_start_states(folder / "start.h5", [with_controller_state(lane.backend.start_state({}), fault=push.to_json())])
    assert lane.load(folder / "start.h5").max_abs_error == 0
    states = run(lane, 150)
    lane.save_trajectory(folder / "run.h5")
    assert states[60]["qpos"][2] > 0.7 and states[-1]["qpos"][2] < 0.4
    return folder, lane, states


def test_a_reset_and_a_rewind_repeat_150_steps_exactly(rollout):
    _, lane, states = rollout
    lane.reset()
    again = run(lane, 70)
    lane.checkpoint()
    assert bits(*again, *run(lane, 80)) == bits(*states)
    lane.rewind()
    assert bits(*run(lane, 80)) == bits(*states[70:])


def test_another_process_repeats_them_exactly(rollout):
    folder, _, states = rollout
    subprocess.run([sys.executable, "-c", ELSEWHERE, folder / "start.h5", folder / "end.h5"], check=True)
    assert bits(read_start_state(folder / "end.h5").entries) == bits(states[-1])


def test_a_fold_of_the_trajectory_goes_on_exactly_under_its_policy_or_its_actions(rollout):
    folder, _, states = rollout
    fold = ["fold", folder / "run.h5", "--seconds", "1.4", "--out", folder / "folded.h5"]
    subprocess.run([sys.executable, "-m", "g1_state_tools.cli", *fold], check=True)
    lane = Lane(g1())
    lane.load(folder / "folded.h5")
    assert bits(*run(lane, 80)) == bits(*states[70:])
    lane.reset()
    with h5py.File(folder / "run.h5") as file:
        for action in file["actions"][70:]:
            lane.step(action)
    assert bits(lane.state()) == bits(states[-1])
