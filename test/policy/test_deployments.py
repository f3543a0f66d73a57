"""Deployments as labs have them on disk, and our own descriptions."""

import shutil

import numpy as np
import pytest
import yaml

from g1_common.errors import G1Error
from g1_flight_recorder.policy.deployments import load_deployment
from g1_flight_recorder.policy.deployments.kept import keep_deployment, kept_deployment, kept_dir
from g1_flight_recorder.policy.mistakes import KINDS, example_mistake
from g1_flight_recorder.policy.observation import ObservationBuilder, Sensors
from support.commands import cli, g1_incident

pytestmark = pytest.mark.slow


@pytest.fixture
def policies(test_data):
    return test_data / "policies"


@pytest.fixture
def walk(policies, tmp_path):
    """unitree_rl_mjlab's folder, laid out as its controller has it."""
    for place, pattern in (("exported", "policy.onnx*"), ("params", "deploy.yaml")):
        (tmp_path / "velocity/v0" / place).mkdir(parents=True)
        for file in (policies / "unitree_rl_mjlab").glob(pattern):
            shutil.copyfile(file, tmp_path / "velocity/v0" / place / file.name)
    return tmp_path / "velocity/v0"


def edit(folder, old, new):
    path = folder / "params/deploy.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def reading(deployment, seed=0):
    random, count = np.random.default_rng(seed), len(deployment.robot.joints)
    turn = np.array([1.0, *random.normal(0, 0.1, 3)])
    gyro, speed = random.normal(size=(2, 3))
    return Sensors(turn / np.linalg.norm(turn), gyro, *random.normal(0, 0.2, (2, count)), speed)


def ticks(deployment, count=3, memory=None, first=0):
    builder, found = ObservationBuilder(deployment), []
    memory = memory or builder.start()
    for seed in range(first, first + count):
        found.append(builder.step(reading(deployment, seed), [0.4, 0.1, -0.2], memory))
        memory = found[-1].memory
    return found


@pytest.mark.parametrize(
    ("name", "robot", "inputs", "actions"),
    [
        ("unitree_rl_lab", "g1_29dof", 480, 29),
        ("unitree_rl_mjlab", "g1_29dof", 96, 29),
        ("cpp_deploy_g1_mimic", "g1_29dof", 154, 29),
        ("mjlab_g1_spinkick", "g1_29dof", 154, 29),
        ("unitree_rl_gym", "g1_29dof", 47, 12),
        ("asap_g1_23dof", "g1_29dof", 500, 12),
        ("mujoco_playground", "g1_29dof", 103, 29),
        ("cpp_deploy_go2", "go2", 225, 12),
    ],
)
def test_a_public_folder_loads_and_runs_the_same_after_it_is_kept(policies, tmp_path, name, robot, inputs, actions):
    given = load_deployment(policies / name)
    assert (given.name, given.robot.name, given.observation_size, given.action_size) == (name, robot, inputs, actions)
    kept = kept_deployment(tmp_path, keep_deployment(tmp_path, given))
    assert kept.identity() == given.identity()

    # It goes on from a memory that was saved as numbers.
    expected, builder = ticks(given), ObservationBuilder(kept)
    memory = builder.memory_from_vector(builder.memory_to_vector(expected[0].memory))
    assert np.array_equal(ticks(kept, 2, memory, first=1)[-1].targets, expected[-1].targets)


def test_the_h1s_torso_imu_is_turned_into_the_pelvis_frame_and_its_torchscript_is_not_run_from_a_store(
    policies, tmp_path
):
    h1 = load_deployment(policies / "unitree_rl_gym_h1")
    assert h1.joints[:2] == ("left_hip_yaw_joint", "left_hip_roll_joint")
    angles, speeds = (h1.robot.in_joint_order([value], ["torso_joint"]) for value in (np.pi / 2, 2.0))
    builder = ObservationBuilder(h1)
    seen = builder.observe(
        Sensors(np.array([1.0, 0, 0, 0]), np.array([1.0, 0, 3]), angles, speeds), [0] * 3, builder.start()
    )
    assert seen[:3] / 0.25 == pytest.approx([0, 1, 1], abs=1e-6)
    with pytest.raises(G1Error, match="TorchScript, which can run any code"):
        kept_deployment(tmp_path, keep_deployment(tmp_path, h1))


def test_unitrees_gains_are_in_the_motors_order_and_all_else_in_the_policys(policies):
    lab = load_deployment(policies / "unitree_rl_lab")
    knee, roll = (lab.robot.joint_names.index(name) for name in ("left_knee_joint", "right_shoulder_roll_joint"))
    assert (lab.kp[knee], lab.rest_pose[knee], lab.rest_pose[roll]) == (150, 0.3, -0.25)


def test_every_way_to_name_a_folder_gives_one_deployment(walk):
    paths = walk, walk.parent, walk / "params", walk / "params/deploy.yaml", walk / "exported/policy.onnx"
    found = [load_deployment(path) for path in paths]
    assert len({each.sha256 for each in found}) == 1
    assert [each.name for each in found] == ["v0", "v0", "v0", "deploy", "v0"]
    assert load_deployment(shutil.copy(paths[-1], walk / "exported/step_900.onnx")).name == "step_900"


def test_a_description_saved_on_windows_is_the_same(walk):
    expected, path = load_deployment(walk).sha256, walk / "params/deploy.yaml"
    text = path.read_text().replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.encode(encoding))
        assert load_deployment(walk).sha256 == expected


def test_a_motion_saved_from_a_spreadsheet_is_the_same_and_a_row_with_an_error_is_not_dropped(policies, tmp_path):
    folder = shutil.copytree(policies / "cpp_deploy_g1_mimic", tmp_path / "dance", copy_function=shutil.copyfile)
    expected, (path,) = load_deployment(folder).sha256, folder.glob("*.csv")
    rows = [line.split(",") for line in path.read_text().split()]
    path.write_text("".join('"' + '","'.join(row) + '",\r\n' for row in rows) + ",,,\r\n \r\n", "utf-8-sig")
    assert load_deployment(folder).sha256 == expected
    rows[3][0] = "#N/A"
    path.write_text("\n".join(map(",".join, rows)))
    with pytest.raises(G1Error, match="#N/A"):
        load_deployment(folder)


def test_a_python_tag_is_not_run(walk, tmp_path):
    edit(walk, "joint_ids: null", f"joint_ids: !!python/object/apply:os.mkdir [{tmp_path / 'ran'}]")
    assert load_deployment(walk).action_size == 29
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  projected_gravity:", "  projected_gravty:", "projected_gravty is unknown. Did you mean projected_gravity"),
        ("  projected_gravity:", "  base_ang_vel:", "the key base_ang_vel is repeated"),
        ("history_length: 1", "history_length: 2", "takes 96 values, and the terms add up to 99: base_ang_vel 3 x 2"),
        ("scale: [1.0, 1.0, 1.0]", "scale: [1.0, 1.0]", "base_ang_vel has 3 values, and its scale has 2"),
        ("stiffness: [40.2, ", "stiffness: [", "stiffness has 28 values, for 29 joints"),
        ("[0,1,2,", "[0,0,2,", "motor_0 is listed twice"),
        ("step_dt: 0.02", "dt: 0.02", "has no step_dt"),
        ("step_dt: 0.02", "step_dt: .nan", "period_s"),
    ],
)
def test_a_wrong_description_gets_an_error_that_names_the_fault(walk, old, new, message):
    edit(walk, old, new)
    with pytest.raises(G1Error, match=message):
        load_deployment(walk)


@pytest.mark.parametrize(("switch", "expected"), [("", [2, -1, 2]), ("  scale_first: true\n", [1, -1, 1])])
def test_a_term_is_clipped_first_unless_it_says_otherwise(walk, switch, expected):
    plain = "  base_ang_vel:\n    params: {}\n    clip: null\n    scale: [1.0, 1.0, 1.0]"
    edit(walk, plain, f"{switch}  base_ang_vel:\n    params: {{}}\n    clip: [-1, 1]\n    scale: [2, 2, 2]")
    deployment = load_deployment(walk)
    builder, sensors = ObservationBuilder(deployment), reading(deployment)._replace(angular_velocity=[3, -0.5, 1])
    assert list(builder.observe(sensors, [0] * 3, builder.start())[:3]) == expected


def test_a_gym_history_is_laid_out_frame_by_frame(policies, tmp_path):
    text = (policies / "unitree_rl_lab/deploy.yaml").read_text()
    (tmp_path / "deploy.yaml").write_text(text.replace("observations:\n", "observations:\n  use_gym_history: true\n"))
    deployment = load_deployment(tmp_path, policy=policies / "unitree_rl_lab/policy.onnx")
    frames = ticks(deployment)[-1].observation.reshape(5, 96)
    gyros = [0.2 * reading(deployment, seed).angular_velocity for seed in (0, 0, 0, 1, 2)]
    assert frames[:, :3] == pytest.approx(np.array(gyros), abs=1e-6)


def test_a_memory_is_recalled_from_what_was_sensed_and_sent(policies):
    deployment = load_deployment(policies / "unitree_rl_lab")
    ran, builder = ticks(deployment, 8), ObservationBuilder(deployment)
    past = Sensors(*map(np.array, zip(*(reading(deployment, seed)[:5] for seed in range(2, 7)), strict=True)))
    memory = builder.recall(past, [0.4, 0.1, -0.2], [tick.targets for tick in ran[2:7]], tick=7)
    assert ticks(deployment, 1, memory, first=7)[0].targets == pytest.approx(ran[7].targets, abs=1e-5)


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_each_example_of_a_mistake_changes_what_is_sent(policies, kind):
    given = load_deployment(policies / "unitree_rl_lab")
    sent = [
        np.hstack([each.period_s, *ticks(each)[-1][2:5]]) for each in (given, example_mistake(given, kind).deployment)
    ]
    assert np.abs(sent[0] - sent[1]).max() > 0.01


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stiffness": 1}, "not a setting"),
        ({"kp.left_knee": 80}, "no joint left_knee"),
        ({"kp": -1}, "negative"),
        ({"action_scale": "large"}, "action_scale can't be large"),
        ({"joint_order": {"left_knee_joint": "right_knee_joint"}}, "one joint in two places"),
        ({"term_scale_factor": {"base_ang_vel": [1, 2]}}, "term_scale_factor can't be"),
    ],
)
def test_a_wrong_change_is_refused(walk, changes, message):
    with pytest.raises(G1Error, match=message):
        load_deployment(walk).changed(changes)


def test_a_users_term_runs_only_from_the_file_that_the_user_gives(walk, tmp_path):
    (walk / "terms.py").write_text(
        "from g1_flight_recorder.policy.terms import observation_term\n"
        "@observation_term('imu')\n"
        "def doubled_gyro(inputs):\n"
        "    return 2 * inputs.angular_velocity\n"
    )
    edit(walk, "  base_ang_vel:", "  doubled_gyro:")
    with pytest.raises(G1Error, match=r"doubled_gyro is unknown.*--terms"):
        load_deployment(walk)
    deployment = load_deployment(walk, terms=[walk / "terms.py"])
    assert ticks(deployment)[0].observation[:3] == pytest.approx(2 * reading(deployment).angular_velocity)
    assert not list(kept_dir(tmp_path, keep_deployment(tmp_path, deployment)).rglob("*.py"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"period_s": 0.01}, "has been changed"), ({"policy": "../../velocity/v0/exported/policy.onnx"}, "outside")],
)
def test_a_kept_deployment_that_was_edited_is_refused(walk, tmp_path, changes, message):
    sha256 = keep_deployment(tmp_path, load_deployment(walk))
    path = kept_dir(tmp_path, sha256) / "deployment.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))
    with pytest.raises(G1Error, match=message):
        kept_deployment(tmp_path, sha256)


def test_compare_finds_the_waist_scale_that_unitree_shipped_and_calls_the_rest_rounding(policies, walk):
    # mjlab gives every G1 policy the same scales and gains, so this export has training's.
    result = g1_incident("compare", policies / "mjlab_g1_spinkick", walk, "--json")
    found = [each for each in result.json["differences"] if each["setting"] in ("action_scale", "kp", "kd")]
    assert result.exit_code == 1
    assert found == [{"setting": "action_scale", "where": "waist_yaw_joint", "first": 0.548, "second": 0.35}]
    assert "agree" in cli("compare", walk, policies / "unitree_rl_mjlab").stdout
