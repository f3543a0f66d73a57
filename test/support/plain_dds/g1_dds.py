"""The G1's types for Cyclone DDS, and a participant that can't leave this machine. No ROS is involved."""

import os
from dataclasses import dataclass

from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.idl import IdlStruct, annotations
from cyclonedds.idl.types import array, float32, int16, uint8, uint32

LOOPBACK_ONLY = """
<CycloneDDS><Domain>
  <General><Interfaces><NetworkInterface name="lo"/></Interfaces><AllowMulticast>false</AllowMulticast></General>
  <Discovery>
    <ParticipantIndex>auto</ParticipantIndex><MaxAutoParticipantIndex>31</MaxAutoParticipantIndex>
    <Peers><Peer address="127.0.0.1"/></Peers><SPDPInterval>1s</SPDPInterval>
  </Discovery>
</Domain></CycloneDDS>
"""
_domains = []


def participant():
    domain = int(os.environ["ROS_DOMAIN_ID"])
    if domain < 2:
        raise SystemExit("Domain 0 is a real G1's, and 1 is Unitree's simulator's.")
    _domains.append(Domain(domain, LOOPBACK_ONLY))
    return DomainParticipant(domain)


@dataclass
@annotations.final
class Hand(IdlStruct, typename="lab_msgs.msg.dds_.Hand_"):
    """A type that the recorder has never heard of."""

    grip: uint32


@dataclass
@annotations.final
class ImuState(IdlStruct, typename="unitree_hg.msg.dds_.IMUState_"):
    quaternion: array[float32, 4]
    gyroscope: array[float32, 3]
    accelerometer: array[float32, 3]
    rpy: array[float32, 3]
    temperature: int16


@dataclass
@annotations.final
class MotorState(IdlStruct, typename="unitree_hg.msg.dds_.MotorState_"):
    mode: uint8
    q: float32
    dq: float32
    ddq: float32
    tau_est: float32
    temperature: array[int16, 2]
    vol: float32
    sensor: array[uint32, 2]
    motorstate: uint32
    reserve: array[uint32, 4]


@dataclass
@annotations.final
class LowState(IdlStruct, typename="unitree_hg.msg.dds_.LowState_"):
    version: array[uint32, 2]
    mode_pr: uint8
    mode_machine: uint8
    tick: uint32
    imu_state: ImuState
    motor_state: array[MotorState, 35]
    wireless_remote: array[uint8, 40]
    reserve: array[uint32, 4]
    crc: uint32


@dataclass
@annotations.final
class MotorCmd(IdlStruct, typename="unitree_hg.msg.dds_.MotorCmd_"):
    mode: uint8
    q: float32
    dq: float32
    tau: float32
    kp: float32
    kd: float32
    reserve: uint32


@dataclass
@annotations.final
class LowCmd(IdlStruct, typename="unitree_hg.msg.dds_.LowCmd_"):
    mode_pr: uint8
    mode_machine: uint8
    motor_cmd: array[MotorCmd, 35]
    reserve: array[uint32, 4]
    crc: uint32
