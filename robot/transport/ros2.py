"""ROS 2 topics over Cyclone DDS, without a ROS installation.

The topic /a/b is rt/a/b in DDS, and the type pkg/msg/T is pkg::msg::dds_::T_. Postponed annotations must
stay out of this file, since Cyclone reads each message's fields from them.
"""

import os
import time
from dataclasses import dataclass
from functools import cache
from typing import Any

from cyclonedds.builtin import BuiltinDataReader, BuiltinTopicDcpsPublication, BuiltinTopicDcpsSubscription
from cyclonedds.core import DDSException, InstanceState, ReadCondition, SampleState, ViewState, WaitSet
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.idl import IdlStruct
from cyclonedds.idl.types import float64, int32, sequence, uint8, uint32
from cyclonedds.internal import InvalidSample
from cyclonedds.pub import DataWriter
from cyclonedds.qos import Policy, Qos
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic
from rosbags.typesys import Stores, get_typestore

from policyloop.robot.errors import ConfigError

DISCOVERY_S = 10.0
_LAST_DOMAIN = 232
_MOST_ENDPOINTS = 10_000
# Cyclone rejects the type descriptions of Fast DDS 3, and would then match nothing of Kilted's.
_FAST_DDS = "<Compatibility><IgnoreTypeInformation>1.15</IgnoreTypeInformation></Compatibility>"
_LOOPBACK = (
    "<General><Interfaces><NetworkInterface address='127.0.0.1'/></Interfaces>"
    "<AllowMulticast>false</AllowMulticast></General><Discovery><ParticipantIndex>auto</ParticipantIndex>"
    "<MaxAutoParticipantIndex>32</MaxAutoParticipantIndex>"
    "<Peers><Peer address='127.0.0.1'/></Peers></Discovery>"
)


@dataclass
class Time(IdlStruct, typename="builtin_interfaces::msg::dds_::Time_"):
    sec: int32
    nanosec: uint32


@dataclass
class Duration(IdlStruct, typename="builtin_interfaces::msg::dds_::Duration_"):
    sec: int32
    nanosec: uint32


@dataclass
class Header(IdlStruct, typename="std_msgs::msg::dds_::Header_"):
    stamp: Time
    frame_id: str


@dataclass
class JointState(IdlStruct, typename="sensor_msgs::msg::dds_::JointState_"):
    header: Header
    name: sequence[str]
    position: sequence[float64]
    velocity: sequence[float64]
    effort: sequence[float64]


@dataclass
class Dimension(IdlStruct, typename="std_msgs::msg::dds_::MultiArrayDimension_"):
    label: str
    size: uint32
    stride: uint32


@dataclass
class Layout(IdlStruct, typename="std_msgs::msg::dds_::MultiArrayLayout_"):
    dim: sequence[Dimension]
    data_offset: uint32


@dataclass
class Float64MultiArray(IdlStruct, typename="std_msgs::msg::dds_::Float64MultiArray_"):
    layout: Layout
    data: sequence[float64]


@dataclass
class TrajectoryPoint(IdlStruct, typename="trajectory_msgs::msg::dds_::JointTrajectoryPoint_"):
    positions: sequence[float64]
    velocities: sequence[float64]
    accelerations: sequence[float64]
    effort: sequence[float64]
    time_from_start: Duration


@dataclass
class JointTrajectory(IdlStruct, typename="trajectory_msgs::msg::dds_::JointTrajectory_"):
    header: Header
    joint_names: sequence[str]
    points: sequence[TrajectoryPoint]


@dataclass
class Vector3(IdlStruct, typename="geometry_msgs::msg::dds_::Vector3_"):
    x: float64
    y: float64
    z: float64


@dataclass
class Wrench(IdlStruct, typename="geometry_msgs::msg::dds_::Wrench_"):
    force: Vector3
    torque: Vector3


@dataclass
class WrenchStamped(IdlStruct, typename="geometry_msgs::msg::dds_::WrenchStamped_"):
    header: Header
    wrench: Wrench


@dataclass
class Image(IdlStruct, typename="sensor_msgs::msg::dds_::Image_"):
    header: Header
    height: uint32
    width: uint32
    encoding: str
    is_bigendian: uint8
    step: uint32
    data: sequence[uint8]

    @classmethod
    def deserialize(cls, data: bytes, *_: Any, **__: Any) -> Any:
        """Cyclone's own decoding makes a list of the pixels, which takes 25 times as long."""
        return _types().deserialize_cdr(data, ros_name(cls))


@dataclass
class CompressedImage(IdlStruct, typename="sensor_msgs::msg::dds_::CompressedImage_"):
    header: Header
    format: str
    data: sequence[uint8]

    @classmethod
    def deserialize(cls, data: bytes, *_: Any, **__: Any) -> Any:
        return _types().deserialize_cdr(data, ros_name(cls))


def header(stamped: bool = True) -> Header:
    """To a trajectory controller, a stamp of zero means now, whatever its clock says."""
    return Header(Time(*divmod(time.time_ns() * stamped, 10**9)), "")


def ros_name(kind: Any) -> str:
    return _ros_type(kind.__idl_typename__)


class Subscription:
    """It is best-effort, since a reliable reader gets nothing from a best-effort publisher."""

    def __init__(self, topic: str, kind: type, depth: int = 1) -> None:
        qos = Qos(Policy.Reliability.BestEffort, Policy.History.KeepLast(depth))
        self._reader, self._depth = DataReader(_participant(), _topic(topic, kind), qos), depth
        self._arrival = ReadCondition(self._reader, SampleState.Any | ViewState.Any | InstanceState.Any)
        self._waiter = WaitSet(_participant())
        self._waiter.attach(self._arrival)

    def take(self, wait_s: float = 0.0) -> list[Any]:
        """The messages since the last call, oldest first."""
        if wait_s:
            self._waiter.wait(round(1e9 * wait_s))
        return [each for each in self._reader.take(self._depth) if not isinstance(each, InvalidSample)]


class Publisher:
    def __init__(self, topic: str, kind: type) -> None:
        qos = Qos(Policy.Reliability.Reliable(0), Policy.History.KeepLast(1))
        self._writer = DataWriter(_participant(), _topic(topic, kind), qos)

    @property
    def has_listeners(self) -> bool:
        return bool(self._writer.get_matched_subscriptions())

    def publish(self, message: Any) -> None:
        self._writer.write(message)


def await_topic(topic: str, *kinds: type, is_published: bool = True) -> type:
    """Which of `kinds` someone publishes on `topic`, or else listens for there."""
    wanted, topic, deadline_s = (
        {ros_name(kind): kind for kind in kinds},
        _full(topic),
        time.monotonic() + DISCOVERY_S,
    )
    while not (found := (seen := _topics(is_published)).get(topic, set()) & set(wanted)):
        if time.monotonic() > deadline_s:
            verb = "publishes" if is_published else "listens for"
            listed = ", ".join(f"{name} ({', '.join(sorted(types))})" for name, types in sorted(seen.items()))
            raise ConfigError(
                f"Nobody {verb} {' or '.join(wanted)} on {topic} in ROS domain {domain_id()}. "
                + (
                    f"There is: {listed}."
                    if seen
                    else "No topic is seen. Check ROS_DOMAIN_ID and the firewall."
                )
            )
        time.sleep(0.05)
    return wanted[min(found)]


def _topics(is_published: bool) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for endpoint in _directory(domain_id(), is_published).read(_MOST_ENDPOINTS):
        is_alive = endpoint.sample_info.instance_state == InstanceState.Alive
        if is_alive and endpoint.participant_key != _participant().guid and endpoint.topic_name[:3] == "rt/":
            found.setdefault(endpoint.topic_name[2:], set()).add(_ros_type(endpoint.type_name))
    return found


@cache
def _directory(domain: int, is_published: bool) -> BuiltinDataReader:
    topic = BuiltinTopicDcpsPublication if is_published else BuiltinTopicDcpsSubscription
    return BuiltinDataReader(_join(domain)[1], topic)


def _participant() -> DomainParticipant:
    return _join(domain_id())[1]


@cache
def _join(domain: int) -> tuple[Domain, DomainParticipant]:
    """The domain must be kept, or it would be deleted with all that is in it."""
    discovery = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE", "").upper()
    is_local = os.environ.get("ROS_LOCALHOST_ONLY") == "1" or discovery in ("LOCALHOST", "OFF")
    parts = [_FAST_DDS + _LOOPBACK * is_local, os.environ.get("CYCLONEDDS_URI")]
    try:
        return Domain(domain, ",".join(filter(None, parts))), DomainParticipant(domain)
    except DDSException as error:
        raise ConfigError(f"DDS cannot start: {error}. Check CYCLONEDDS_URI and the network.") from error


def domain_id() -> int:
    given = os.environ.get("ROS_DOMAIN_ID", "").strip() or "0"
    if not given.isdecimal() or int(given) > _LAST_DOMAIN:
        raise ConfigError(f"ROS_DOMAIN_ID must be a number from 0 to {_LAST_DOMAIN}, not '{given}'.")
    return int(given)


def _topic(name: str, kind: type) -> Topic:
    try:
        return Topic(_participant(), f"rt{_full(name)}", kind)
    except DDSException as error:
        raise ConfigError(f"'{name}' cannot be a topic of {ros_name(kind)}: {error}") from error


def _full(topic: str) -> str:
    return f"/{topic.strip().strip('/')}"


def _ros_type(dds_type: str) -> str:
    return dds_type.replace("::dds_", "").replace("::", "/").removesuffix("_")


@cache
def _types() -> Any:
    return get_typestore(Stores.ROS2_HUMBLE)
