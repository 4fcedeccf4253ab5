"""An rclpy node, run in ROS's own environment. It passes pickled messages between its topics and a socket.

It publishes as untidily as real robots do: joints in another order and from two publishers, with no stamps.
"""

import array
import sys
import threading
from multiprocessing.connection import Client

import rclpy
from geometry_msgs.msg import WrenchStamped
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory


def main(path):
    rclpy.init()
    node, robot = rclpy.create_node("so101"), Client(path)
    arm, hand = (node.create_publisher(JointState, "/joint_states", 10) for _ in range(2))
    kinds = {"/front/image_raw": Image, "/front/depth": Image, "/wrist/compressed": CompressedImage}
    cameras = {
        topic: node.create_publisher(kind, topic, qos_profile_sensor_data) for topic, kind in kinds.items()
    }
    wrench, push = node.create_publisher(WrenchStamped, "/wrench", 10), WrenchStamped()
    push.wrench.force.z, push.wrench.torque.x = -9.0, 0.5
    for kind, topic, read in (
        (Float64MultiArray, "/arm_controller/commands", lambda m: (None, list(m.data))),
        (Float64MultiArray, "/gripper_controller/commands", lambda m: (["gripper"], list(m.data))),
        (
            JointTrajectory,
            "/arm_controller/joint_trajectory",
            lambda m: (m.joint_names, list(m.points[0].positions)),
        ),
        (JointState, "/joint_commands", lambda m: (list(m.name), list(m.position))),
    ):
        node.create_subscription(kind, topic, lambda message, read=read: robot.send(read(message)), 1)
    threading.Thread(target=rclpy.spin, args=[node], daemon=True).start()
    print("ready", flush=True)
    while True:
        joints, pictures = robot.recv()
        hand.publish(JointState(name=["gripper"], position=[joints.pop("gripper")]))
        arm.publish(JointState(name=list(joints)[::-1], position=list(joints.values())[::-1]))
        wrench.publish(push)
        for topic, fields in pictures.items():
            cameras[topic].publish(kinds[topic](**fields | {"data": array.array("B", fields["data"])}))


if __name__ == "__main__":
    main(sys.argv[1])
