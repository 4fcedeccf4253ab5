<!-- The Koch follower arm, with the SO-101's joint names and directions. Link lengths, masses and joint
     ranges are the figures of MuJoCo Menagerie's low_cost_robot_arm, and torques are the servos' stall
     torques. The shapes, gains, friction and wrist camera are estimates. -->
<mujoco model="koch">
  <compiler angle="radian"/>

  <default>
    <default class="koch">
      <joint axis="0 1 0" damping="0.08" frictionloss="0.015" armature="0.004" solimpfriction="0.999 0.999 0.001"/>
      <position kp="30" kv="0.6" forcerange="-0.52 0.52" inheritrange="1"/>
      <!-- The arm collides with its surroundings, and not with itself. -->
      <geom type="box" rgba="0.2 0.45 0.85 1" mass="0" conaffinity="0"/>
      <default class="xl430">
        <joint damping="0.22" frictionloss="0.04" armature="0.012"/>
        <position kp="80" kv="1.6" forcerange="-1.4 1.4"/>
      </default>
      <default class="servo">
        <geom rgba="0.1 0.1 0.11 1"/>
      </default>
      <default class="finger">
        <geom priority="1" condim="4" friction="1 0.01" solref="0.01 1" solimp="0.95 0.99 0.001"/>
      </default>
    </default>
  </default>

  <worldbody>
    <body name="base" childclass="koch">
      <geom pos="-0.012 0 0.002" size="0.035 0.035 0.002"/>
      <geom class="servo" pos="-0.012 0 0.021" size="0.0233 0.0143 0.017"/>
      <body name="shoulder" pos="0 0 0.0409">
        <joint name="shoulder_pan" class="xl430" axis="0 0 -1" range="-2.2 2.2"/>
        <geom type="cylinder" size="0.0105 0.003"/>
        <geom class="servo" pos="-0.012 0 0.0154" size="0.0233 0.017 0.0143" mass="0.05"/>
        <body name="upper_arm" pos="0 0 0.0154">
          <joint name="shoulder_lift" class="xl430" range="-0.6 1.57"/>
          <geom pos="0 0.02 0.018" size="0.01 0.002 0.028"/>
          <geom pos="0 -0.02 0.018" size="0.01 0.002 0.028"/>
          <geom pos="0 0 0.043" size="0.01 0.02 0.003"/>
          <geom pos="0 0 0.072" size="0.009 0.012 0.028" mass="0.032"/>
          <geom class="servo" pos="0.0073 0 0.1083" size="0.017 0.013 0.01" mass="0.018"/>
          <body name="lower_arm" pos="0.0148 0 0.1083">
            <joint name="elbow_flex" range="-1.57 1.45"/>
            <geom pos="0.012 0.015 0" size="0.02 0.0015 0.008"/>
            <geom pos="0.012 -0.015 0" size="0.02 0.0015 0.008"/>
            <geom pos="0.052 0 0.001" size="0.024 0.0145 0.008" mass="0.046"/>
            <geom class="servo" pos="0.093 0 0.0027" size="0.017 0.013 0.01" mass="0.018"/>
            <body name="wrist" pos="0.10048 0 0.0027">
              <joint name="wrist_flex" range="-2 2"/>
              <geom pos="0.01 0.015 0" size="0.018 0.0015 0.008"/>
              <geom pos="0.01 -0.015 0" size="0.018 0.0015 0.008"/>
              <geom class="servo" pos="0.031 0 0.0075" size="0.013 0.01 0.017" mass="0.02"/>
              <body name="gripper" pos="0.045 0 0">
                <joint name="wrist_roll" axis="-1 0 0" range="-3.14 3.14"/>
                <geom class="servo" pos="0.013 0 0" size="0.011 0.017 0.013" mass="0.02"/>
                <geom class="finger" pos="0.046 -0.0125 0" size="0.023 0.003 0.006" mass="0.009"/>
                <site name="gripperframe" pos="0.0668 -0.0095 0" group="3"/>
                <camera name="wrist" pos="0.005 0 0.052" xyaxes="0 -1 0 0.436 0 0.9" fovy="92"/>
                <body name="moving_jaw" pos="0.01315 0.0075 0">
                  <joint name="gripper" axis="0 0 1" range="0 1.6"/>
                  <geom pos="0.008 0 0.015" size="0.016 0.006 0.0015"/>
                  <geom pos="0.008 0 -0.015" size="0.016 0.006 0.0015"/>
                  <geom pos="0.022 0 0" size="0.002 0.006 0.015"/>
                  <geom class="finger" pos="0.035 -0.006 0" size="0.015 0.003 0.006" euler="0 0 -0.5" mass="0.01"/>
                  <geom class="finger" pos="0.051 -0.014 0" size="0.005 0.003 0.006" mass="0.003"/>
                  <site name="jaw_tip" pos="0.0535 -0.017 0" group="3"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position class="xl430" name="shoulder_pan" joint="shoulder_pan"/>
    <position class="xl430" name="shoulder_lift" joint="shoulder_lift"/>
    <position class="koch" name="elbow_flex" joint="elbow_flex"/>
    <position class="koch" name="wrist_flex" joint="wrist_flex"/>
    <position class="koch" name="wrist_roll" joint="wrist_roll"/>
    <position class="koch" name="gripper" joint="gripper" kp="8" kv="0.15"/>
  </actuator>
</mujoco>
