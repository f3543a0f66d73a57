"""The wrapper on Gymnasium's real single and vector environments."""

import json
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from g1_flight_recorder.embedded import RecorderError
from g1_flight_recorder.embedded.gym import record_incidents
from support.counting_env import Counting, ResetsInside, checked

LENGTHS = (3, 4, 5)
BOTH_ENDS = ("terminated", "timed_out")


def vector(kind, mode, tells=False):
    return kind([partial(Counting, length, length == 4, tells) for length in LENGTHS], autoreset_mode=mode)


def run(env, steps, resets=False):
    """Each action is ten times the count that it was chosen on."""
    observation, infos = env.reset()[0], []
    for _ in range(steps):
        observation, _, terminated, truncated, info = env.step(observation[..., 1:] * 10)
        infos.append(info)
        if resets and np.any(terminated | truncated):
            observation, _ = env.reset(options={"reset_mask": terminated | truncated})
    env.close()
    return infos


def assert_whole_episode(incident, length, states=None):
    bundle = checked(incident)
    signals, episode = bundle.signals, incident.episode_id
    assert signals["joint_position"].values.tolist() == [[episode, n + 1] for n in range(states or length)]
    assert signals["observation"].values.tolist() == [[episode, n] for n in range(length)]
    assert signals["raw_action"].values[:, 0].tolist() == [10 * n for n in range(length)]
    assert signals["reward"].values.tolist() == [n + 1 for n in range(length)]
    steps = signals.messages("policy_step")
    assert [(step.env_id, step.episode_id, step.episode_step) for step in steps] == [
        (incident.env_id, episode, n) for n in range(length)
    ]
    assert [step.episode_end for step in steps] == [0] * (length - 1) + [BOTH_ENDS.index(incident.episode_end) + 1]
    frames = {frame for channel in bundle.manifest.channels for frame in channel.frames}
    assert frames == {f"env_{incident.env_id}/episode_{episode}"}
    return bundle


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_every_mode_gives_whole_episodes_that_end_on_the_terminal_state(tmp_path, kind, mode):
    env = vector(kind, mode, tells=True)
    env = record_incidents(env, tmp_path, signals=lambda env: env.call("signals"), period_s=0.02, freeze_on=BOTH_ENDS)
    run(env, 11, resets=mode == AutoresetMode.DISABLED)
    incidents = env.recorder.incidents
    assert {(each.env_id, each.episode_id) for each in incidents} == {(0, 2), *np.ndindex(3, 2)}
    for incident in incidents:
        length, end = LENGTHS[incident.env_id], BOTH_ENDS[incident.env_id == 1]
        bundle = assert_whole_episode(incident, length)
        assert (bundle.manifest.trigger.first_reason, incident.episode_end) == (end, end)
        assert bundle.manifest.status == "complete"
        assert (bundle.signals["count"].time_s[-1], bundle.signals["count"].values[-1]) == (0, length)
        assert bundle.signals["final_observation"].values.tolist() == [[incident.episode_id, length]]


def test_without_a_terminal_snapshot_the_state_ends_a_step_early_and_says_so(tmp_path):
    env = record_incidents(vector(SyncVectorEnv, "SameStep"), tmp_path, signals=lambda env: env.call("signals"))
    run(env, 6)
    assert [each.env_id for each in env.recorder.incidents] == [0, 2, 0]  # A time-out is no incident by default.
    for incident in env.recorder.incidents:
        length = LENGTHS[incident.env_id]
        manifest = assert_whole_episode(incident, length, states=length - 1).manifest
        assert manifest.status == "cut_short"
        assert "one step early" in manifest.remarks[1] and "count, joint_position" in manifest.remarks[1]


def test_zeros_that_gymnasium_fills_in_are_not_taken_for_a_terminal_state(tmp_path):
    env = SyncVectorEnv([partial(Counting, 3, False, tells) for tells in (True, False)], autoreset_mode="SameStep")
    env = record_incidents(env, tmp_path, signals=lambda env: env.call("signals"))
    run(env, 3)
    assert_whole_episode(env.recorder.incidents[1], 3, states=2)


@pytest.mark.slow
@pytest.mark.parametrize("snapshot", [True, False])
def test_a_batch_that_resets_inside_step_and_reuses_its_buffers(tmp_path, snapshot):
    terminal = (lambda env: {"joint_position": env.last_state}) if snapshot else None
    inner = ResetsInside([3, 4])
    env = record_incidents(inner, tmp_path, signals=lambda env: {"joint_position": env.state}, terminal=terminal)
    observation, _ = env.reset()
    for _ in range(8):
        observation, *_ = env.step(observation["policy"][:, 1:] * 10)
    assert len(env.recorder.incidents) == 4 and inner.extras == {}
    for incident in env.recorder.incidents:
        length = 3 + incident.env_id
        bundle = assert_whole_episode(incident, length, states=length - (not snapshot))
        assert "final_observation" not in bundle.signals


@pytest.mark.parametrize("resets_itself", [True, False])
def test_a_single_environment_with_and_without_the_autoreset_wrapper(tmp_path, resets_itself):
    env = gymnasium.wrappers.Autoreset(Counting(3)) if resets_itself else Counting(3)
    env = record_incidents(env, tmp_path, signals=lambda env: env.unwrapped.signals(), first_env_id=7)
    infos = run(env, 7, resets=not resets_itself)
    assert [(each.env_id, each.episode_id) for each in env.recorder.incidents] == [(7, 0), (7, 1)]
    for incident in env.recorder.incidents:
        assert_whole_episode(incident, 3)
    assert [info["incident_path"] for info in infos if info] == [str(each.path) for each in env.recorder.incidents]


def test_a_reset_by_hand_replaces_the_pending_automatic_one(tmp_path):
    env = record_incidents(vector(SyncVectorEnv, "NextStep"), tmp_path, signals=lambda env: env.call("signals"))
    env.reset()
    for count in range(3):
        env.step(np.full((3, 1), 10 * count))
    run(env, 5)
    assert [(each.env_id, each.episode_id) for each in env.recorder.incidents] == [(0, 0), (0, 1), (2, 1)]
    for incident in env.recorder.incidents:
        assert_whole_episode(incident, LENGTHS[incident.env_id])


def test_info_and_the_summary_point_at_the_bundles(tmp_path):
    env = record_incidents(vector(SyncVectorEnv, "NextStep"), tmp_path)
    infos = run(gymnasium.wrappers.vector.DictInfoToList(env), 3)
    (listed,) = json.loads(json.dumps(env.recorder.summary()))["incidents"]
    assert infos[-1] == [{"incident_id": listed["incident_id"], "incident_path": listed["path"]}, {}, {}]
    assert (tmp_path / listed["incident_id"] / "manifest.json").is_file()


@pytest.mark.slow
def test_gymnasiums_own_vectorised_cart_pole_ends_beyond_its_limit(tmp_path):
    env = gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point")
    env = record_incidents(env, tmp_path, period_s=0.02, signals=lambda env: {"angle": env.unwrapped.state[2]})
    env.reset(seed=0)
    for _ in range(24):
        env.step(np.zeros(4, int))
    assert len(env.recorder.incidents) == 8
    for incident in env.recorder.incidents:
        angle = checked(incident).signals["angle"].values
        assert abs(angle[0]) < 0.06 and abs(angle[-2]) <= env.unwrapped.theta_threshold_radians < abs(angle[-1])


def test_a_nan_observation_is_an_incident_before_the_policy_can_crash_on_it(tmp_path):
    env = gymnasium.wrappers.TransformObservation(Counting(9), lambda seen: np.where(seen == 2, np.nan, seen), None)
    env = record_incidents(env, tmp_path)
    run(env, 2)
    (incident,) = env.recorder.incidents
    assert checked(incident).manifest.trigger.reasons[0].note == "the next observation of [1] is nan"


def test_a_dict_observation_is_recorded_in_its_own_order(tmp_path):
    space = gymnasium.spaces.Dict(a=Counting.observation_space, b=Counting.action_space)

    def make():
        return gymnasium.wrappers.TransformObservation(Counting(2), lambda seen: {"a": seen, "b": -seen[1:]}, space)

    env = record_incidents(SyncVectorEnv([make] * 2, autoreset_mode="SameStep"), tmp_path)
    env.reset()
    for _ in range(2):
        env.step(np.zeros((2, 1)))
    signals = checked(env.recorder.incidents[1]).signals
    assert signals["observation"].values.tolist() == [[0, 0, 0], [0, 1, -1]]
    assert signals["final_observation"].values.tolist() == [[0, 2, -2]]


def test_what_the_environment_does_not_tell_is_asked_for(tmp_path):
    with pytest.raises(RecorderError, match="Give period_s"):
        record_incidents(gymnasium.make("CartPole-v1"), tmp_path)
    silent = ResetsInside([2])
    silent.is_vector_env = False
    with pytest.raises(RecorderError, match="Say when an ended environment is reset"):
        record_incidents(silent, tmp_path)
    with pytest.raises(RecorderError, match="Call reset"):
        record_incidents(Counting(), tmp_path).step([0])


@pytest.mark.parametrize("snapshot", [True, False])
def test_actions_that_are_read_from_the_environment_never_come_from_its_reset(tmp_path, snapshot):
    names = ("applied_action", "raw_action", "acked_position")
    env = record_incidents(
        ResetsInside([3]),
        tmp_path,
        signals=lambda env: dict.fromkeys(names, env.state[:, 1]),
        terminal=lambda env: dict.fromkeys(names, env.last_state[:, 1]) if snapshot else None,
    )
    env.reset()
    for _ in range(3):
        env.step(np.zeros((1, 1)))
    bundle = checked(*env.recorder.incidents)
    signals = bundle.signals
    assert [gap.missing for channel in bundle.manifest.channels for gap in channel.gaps] == []
    for name in names:
        assert [value for value in signals[name].values[:, 0] if not np.isnan(value)] == [1, 2, 3][: 2 + snapshot]
    assert signals.messages("policy_step")[-1].episode_end == 1


def test_the_action_of_a_step_that_failed_is_not_recorded_for_the_next(tmp_path):
    class Fussy(Counting):
        def step(self, action):
            if action[0] < 0:
                raise ValueError("out of range")
            return super().step(action)

    env = record_incidents(Fussy(3), tmp_path, signals=lambda env: env.signals())
    env.reset()
    with pytest.raises(ValueError, match="out of range"):
        env.step(np.array([-1.0]))
    run(env, 3)
    assert checked(env.recorder.incidents[0]).signals["raw_action"].values[:, 0].tolist() == [0, 10, 20]


class EndsOnNan(Counting):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation * (np.nan if truncated else 1), reward, terminated, truncated, info


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_nan_in_an_episodes_last_observation_is_an_incident(tmp_path, mode):
    env = SyncVectorEnv([partial(Counting, 3, True), partial(EndsOnNan, 3, True)], autoreset_mode=mode)
    env = record_incidents(env, tmp_path)
    run(env, 3)
    (incident,) = env.recorder.incidents
    assert (incident.env_id, incident.reasons) == (1, ("non_finite",))
    assert np.isnan(checked(incident).signals["final_observation"].values).all()


class RefusesNan(Counting):
    def step(self, action):
        return super().step(np.asarray_chkfinite(action))


def test_a_nan_action_that_makes_the_environment_raise_is_one_incident(tmp_path):
    env = record_incidents(RefusesNan(), tmp_path)
    env.reset()
    env.step([0.0])
    with pytest.raises(ValueError, match="NaN"):
        env.step([np.nan])
    assert env.recorder.summary()["triggers"] == {"non_finite": 1}
    env.close()
    assert env.recorder.summary()["triggers"] == {"non_finite": 1}
    assert checked(*env.recorder.incidents).signals["final_observation"].values.tolist() == [[0, 1]]


class Keyed(gymnasium.ObservationWrapper):
    """Its dicts are not in the order of its space, which Gymnasium sorts."""

    def __init__(self):
        super().__init__(Counting(3))
        self.observation_space = gymnasium.spaces.Dict(dict.fromkeys("ba", gymnasium.spaces.Box(-9, 9, (1,))))

    def observation(self, observation):
        return {"b": observation[1:], "a": observation[:1]}


def test_the_last_observation_has_the_columns_of_the_others_whatever_the_order_of_its_keys(tmp_path):
    env = record_incidents(SyncVectorEnv([Keyed], autoreset_mode="SameStep"), tmp_path)
    env.reset()
    for _ in range(3):
        env.step(np.zeros((1, 1)))
    signals = checked(*env.recorder.incidents).signals
    assert (signals["observation"].values[-1].tolist(), signals["final_observation"].values.tolist()) == (
        [0, 2],
        [[0, 3]],
    )


def test_an_info_that_is_a_list_is_refused_at_the_start(tmp_path):
    env = record_incidents(gymnasium.wrappers.vector.DictInfoToList(SyncVectorEnv([Counting])), tmp_path)
    with pytest.raises(RecorderError, match="Put DictInfoToList outside"):
        env.reset()


def test_a_gymnasium_that_does_not_tell_when_it_resets_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(gymnasium, "__version__", "1.0.0")
    with pytest.raises(RecorderError, match=r"gymnasium>=1\.1"):
        record_incidents(gymnasium.make("CartPole-v1"), tmp_path, period_s=0.02)
