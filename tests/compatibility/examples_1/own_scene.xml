<!-- An arm on a lift, and a target. own_task.py scores it. -->
<mujoco model="lift_arm">
  <compiler angle="radian"/>
  <option integrator="implicitfast"/>
  <default>
    <geom type="capsule" size="0.012" rgba="0.9 0.6 0.1 1" contype="0" conaffinity="0"/>
    <position kp="40" dampratio="1"/>
  </default>

  <worldbody>
    <light pos="0 0 2"/>
    <camera name="front" pos="0.75 0 0.55" xyaxes="0 1 0 -0.6 0 0.8"/>
    <geom type="plane" size="1 1 0.1" rgba="0.5 0.55 0.6 1"/>
    <geom fromto="0 0 0 0 0 0.25" rgba="0.2 0.2 0.2 1"/>
    <body name="target" mocap="true" pos="0.2 0 0.1">
      <geom type="sphere" size="0.02" rgba="0.1 0.8 0.2 1"/>
    </body>
    <body name="upper_arm" gravcomp="1">
      <joint name="lift" type="slide" axis="0 0 1" range="0.03 0.22"/>
      <joint name="shoulder" axis="0 0 1" range="-2.5 2.5"/>
      <geom fromto="0 0 0 0.15 0 0"/>
      <body name="forearm" pos="0.15 0 0" gravcomp="1">
        <joint name="elbow" axis="0 0 1" range="0 2.6"/>
        <geom fromto="0 0 0 0.15 0 0"/>
        <site name="tip" pos="0.15 0 0"/>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="lift"/>
    <position joint="shoulder"/>
    <position joint="elbow"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0.2 -1.5 1.5"/>
  </keyframe>
</mujoco>
