"""The network, the clock, memory and disk."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from g1_common.errors import name_some
from g1_flight_recorder.doctor.channel_stats import ChannelStats
from g1_flight_recorder.doctor.findings import Check, Finding, size_text
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.recorder.found_topics import matching_topics
from g1_flight_recorder.recorder.waiting import describe_waiting, waiting_incidents
from g1_flight_recorder.recorder.workspace import store_key
from g1_flight_recorder.safety.tap.link import socket_name
from g1_flight_recorder.safety.tap.server import is_listening

# The recorder, its writer and the authority, apart from rings and incidents.
PROCESS_BYTES = 400 * 2**20
FEW_INCIDENTS = 10


def check_network(
    rmw: str, interface: str | None, channels: Sequence[ChannelStats], environment: Mapping[str, str]
) -> Check:
    """Where DDS is looking, and what to try if it finds nothing."""
    domain = environment.get("ROS_DOMAIN_ID") or "0"
    is_local = environment.get("ROS_LOCALHOST_ONLY") == "1"
    is_local |= environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE") in ("LOCALHOST", "OFF")
    is_local = interface == "lo" if interface else is_local
    findings = []
    theirs = [stats for stats in channels if not (stats.facts.type or "").startswith("g1_flight_recorder/")]
    if theirs and not any(stats.publishers for stats in theirs):
        advice = ["Check the cable, this computer's address and its firewall."]
        if any((stats.facts.type or "").startswith("unitree_") for stats in channels) and domain != "0":
            advice.append("A real Unitree robot is on ROS_DOMAIN_ID 0.")
        if interface:
            advice.append(f"--interface must name the robot's network interface, and it is {interface}.")
        elif is_local:
            advice.append("For another computer, unset ROS_AUTOMATIC_DISCOVERY_RANGE and ROS_LOCALHOST_ONLY.")
        if "cyclone" in rmw and not interface:
            advice.append("CYCLONEDDS_URI must name the robot's interface.")
        findings.append(Finding("problem", "None of the robot's channels has a publisher.", " ".join(advice)))
    summary = f"{rmw}{f' on {interface}' if interface else ''}, domain {domain}" + (
        ", this computer only" if is_local else ""
    )
    facts = {"rmw": rmw, "interface": interface, "domain": domain, "local_only": is_local}
    return Check("network", summary, facts, findings)


def check_patterns(profile: Profile, topics: Iterable[str]) -> list[Check]:
    """What the profile's patterns would take now. Nothing if it has none."""
    if not profile.patterns.include:
        return []
    found = matching_topics(profile, topics)
    finding = Finding("warning", "No current topic matches a pattern.", "Check patterns.include and the domain.")
    summary = f"match {name_some(found)}, whose rates and sizes were not checked" if found else "match nothing"
    return [Check("patterns", summary, {"topics": found}, [] if found else [finding])]


def check_receive_times(channels: Sequence[ChannelStats]) -> Check:
    """How exactly a message's arrival is known."""
    uncertainty_ns = max(stats.facts.receive_uncertainty_ns for stats in channels)
    facts = {"uncertainty_ns": uncertainty_ns}
    if not uncertainty_ns:
        return Check("receive_times", "exact: the middleware stamps each arrival", facts)
    if all(stats.last[2] for stats in channels if stats.last):
        return Check("receive_times", f"estimated from send times, to within {uncertainty_ns / 1e6:g} ms", facts)
    detail = "This middleware gives no send or arrival times, so events that are close together can't be ordered."
    advice = "Lower rings.drain_period_s, or record with RMW_IMPLEMENTATION=rmw_fastrtps_cpp."
    summary = f"up to {uncertainty_ns / 1e6:g} ms late"
    return Check("receive_times", summary, facts, [Finding("warning", detail, advice)])


def check_fast_dds(needs_setting: bool, shell_has_it: bool, export_line: str) -> list[Check]:
    """Whether this shell's other ROS programs are safe beside a Unitree robot. Nothing if they always are."""
    if not needs_setting:
        return []
    detail = "Other ROS programs from this shell, such as `ros2 topic`, can crash a Unitree robot's publishers."
    findings = [] if shell_has_it else [Finding("warning", detail, export_line)]
    return [Check("fast_dds", "our nodes turn type propagation off", {"set_in_shell": shell_has_it}, findings)]


def check_relay(profile: Profile) -> list[Check]:
    """Whether a tap on this computer would reach a relay. Nothing if the profile has no use for one."""
    if not profile.robot.tap:
        return []
    name = socket_name()
    if is_listening(name):
        return [Check("relay", f"listening on {name}", {"socket": name, "listening": True})]
    advice = "`g1-incident record` starts the relay. If the controller runs on another computer, start it there."
    finding = Finding("warning", "No relay is running, so a controller's tap would drop its steps.", advice)
    return [Check("relay", f"nothing listens on {name}", {"socket": name, "listening": False}, [finding])]


def incident_bytes(profile: Profile, channels: Sequence[ChannelStats]) -> int:
    """The size of one incident before compression, at the rates that were measured."""
    return sum(stats.bytes_for(profile.pre_ns(stats.channel) + profile.post_ns(stats.channel)) for stats in channels)


def check_memory(profile: Profile, output_dir: Path, one_incident_bytes: int) -> Check:
    """Whether the rings fit, and an incident beside them."""
    directory = profile.rings.directory.expanduser()
    rings_bytes = sum(channel.max_bytes for channel in profile.recorded)
    # A recorder that is running has its rings already, and one that starts replaces them.
    own_rings = directory.glob(f"g1_flight_recorder-{store_key(output_dir)}/run/*.ring")
    taken_bytes = sum(ring.stat().st_size for ring in own_rings)
    free_bytes, findings = _room(directory, "Set rings.directory to a directory of yours.")
    available_bytes = _available_memory_bytes()
    advice = "Lower the channels' max_bytes, set rings.directory, or make room (in Docker: --shm-size)."
    if not findings and free_bytes + taken_bytes < rings_bytes + one_incident_bytes:
        what = "The rings don't fit" if free_bytes + taken_bytes < rings_bytes else "No incident fits beside the rings"
        findings.append(Finding("problem", f"{what} in {directory}.", advice))
    history_bytes = one_incident_bytes * profile.history_s / (profile.pre_window_s + profile.post_window_s)
    if available_bytes + taken_bytes < (needed := rings_bytes + history_bytes + 2 * one_incident_bytes + PROCESS_BYTES):
        detail = f"Recording takes about {size_text(needed)} of memory."
        findings.append(Finding("warning", detail, "Lower the channels' max_bytes, or stop other programs."))
    summary = (
        f"{size_text(rings_bytes)} of rings; {size_text(free_bytes)} free in {directory}, "
        f"{size_text(available_bytes)} of memory available"
    )
    facts = {"rings_bytes": rings_bytes, "free_bytes": free_bytes, "available_bytes": available_bytes}
    return Check("memory", summary, facts, findings)


def check_waiting(profile: Profile, output_dir: Path, *, recording: bool) -> list[Check]:
    """Incidents that a recorder could not commit before it stopped. Nothing if there are none."""
    waiting = {} if recording else waiting_incidents(profile, output_dir)
    advice = "Make room on the disk, and start the recorder with this output directory."
    findings = [Finding("problem", describe_waiting(name, place), advice) for name, place in waiting.items()]
    facts = {"incidents": list(waiting)}
    return [Check("waiting", f"{len(waiting)} incident(s) not saved yet", facts, findings)] if waiting else []


def check_disk(profile: Profile, output_dir: Path, one_incident_bytes: int) -> Check:
    """Whether bundles can be written, and how many."""
    free_bytes, findings = _room(output_dir, "Choose another output directory.")
    spare_bytes, store = free_bytes - profile.store.min_free_bytes, profile.store
    if not findings and spare_bytes <= FEW_INCIDENTS * one_incident_bytes:
        detail = f"Old bundles are deleted to keep {size_text(store.min_free_bytes)} free, which leaves little room."
        advice = "Free some space, choose another disk, or lower store.min_free_bytes."
        findings.append(Finding("problem" if spare_bytes <= one_incident_bytes else "warning", detail, advice))
    if store.max_bytes and store.max_bytes < FEW_INCIDENTS * one_incident_bytes:
        detail = f"The quota of {size_text(store.max_bytes)} holds only a few incidents."
        findings.append(Finding("warning", detail, "Raise store.max_bytes."))
    incident = f"an incident takes {size_text(one_incident_bytes)} before compression"
    summary = f"{size_text(free_bytes)} free for {output_dir}; {incident}"
    facts = {"path": str(output_dir), "free_bytes": free_bytes, "incident_bytes": one_incident_bytes}
    return Check("disk", summary, facts, findings)


def _room(directory: Path, advice: str) -> tuple[int, list[Finding]]:
    """The free space where a directory is or would be made. The doctor itself makes none."""
    directory = directory.absolute()
    nearest = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    usable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    findings = [] if usable else [Finding("problem", f"{nearest} is not a directory that you can write to.", advice)]
    return shutil.disk_usage(nearest).free, findings


def _available_memory_bytes() -> int:
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text(encoding="ascii").splitlines())
    return int(fields["MemAvailable"].split()[0]) * 1024
