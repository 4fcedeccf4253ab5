<!-- The SO-101 follower arm. Frames, joint ranges, inertias and servo friction are the figures that
     TheRobotStudio publishes (SO-ARM100, so101_new_calib). The shapes are boxes and cylinders, because
     software rendering of the CAD meshes is hundreds of times slower. -->
<mujoco model="so101">
  <compiler angle="radian"/>

  <default>
    <default class="so101">
      <joint damping="0.6" frictionloss="0.052" armature="0.028"/>
      <position kp="200" kv="4" forcerange="-3.35 3.35" inheritrange="1"/>
      <!-- The arm collides with its surroundings, and not with itself. -->
      <geom type="box" rgba="1 0.8 0.1 1" conaffinity="0"/>
      <default class="servo">
        <geom rgba="0.1 0.1 0.11 1"/>
      </default>
      <default class="finger">
        <geom priority="1" condim="4" friction="1 0.01" solref="0.01 1" solimp="0.95 0.99 0.001"/>
      </default>
    </default>
  </default>

  <worldbody>
    <body name="base" childclass="so101">
      <inertial pos="0.0137179 -5.197e-5 0.0334843" mass="0.147"
                fullinertia="1.14686e-4 1.36117e-4 1.30364e-4 -4.598e-7 4.972e-6 9.753e-8"/>
      <geom pos="0.004 0 0.0075" size="0.026 0.042 0.0075"/>
      <geom pos="0.028 0.031 0.0074" size="0.034 0.017 0.0074" euler="0 0 -0.2"/>
      <geom pos="0.028 -0.031 0.0074" size="0.034 0.017 0.0074" euler="0 0 0.2"/>
      <geom pos="-0.004 0 0.042" size="0.024 0.024 0.027"/>
      <geom pos="0.0365 0 0.0455" size="0.0165 0.017 0.0105"/>
      <geom class="servo" pos="0.0265 0 0.04375" size="0.0225 0.0124 0.01875"/>
      <body name="shoulder" pos="0.0388353 0 0.0624" quat="0 0 1 0">
        <joint name="shoulder_pan" range="-1.91986 1.91986"/>
        <inertial pos="-0.0307604 -1.667e-5 -0.0252713" mass="0.100006"
                  fullinertia="8.3759e-5 8.10403e-5 2.39783e-5 7.555e-8 -1.163e-6 1.547e-7"/>
        <geom pos="-0.0315 0 -0.025" size="0.0185 0.026 0.014"/>
        <geom pos="-0.0365 0 0.0175" size="0.0115 0.021 0.0285"/>
        <geom pos="-0.0125 0 -0.006" size="0.0125 0.012 0.005"/>
        <geom type="cylinder" pos="0 0 -0.006" size="0.012 0.0053"/>
        <geom pos="-0.0125 0 0.042" size="0.0125 0.012 0.004"/>
        <geom type="cylinder" pos="0 0 0.042" size="0.012 0.0043"/>
        <geom class="servo" pos="-0.0305 -0.00025 -0.04175" size="0.0125 0.01925 0.02275"/>
        <body name="upper_arm" pos="-0.0303992 -0.0182778 -0.0542" quat="0.5 -0.5 -0.5 -0.5">
          <joint name="shoulder_lift" range="-1.74533 1.74533"/>
          <inertial pos="-0.0898471 -0.00838224 0.0184089" mass="0.103"
                    fullinertia="4.08002e-5 1.47318e-4 1.42487e-4 -1.97819e-5 -4.03e-8 8.97e-9"/>
          <geom pos="-0.036 0 -0.007" size="0.036 0.012 0.006"/>
          <geom type="cylinder" pos="0 0 -0.007" size="0.012 0.0063"/>
          <geom pos="-0.036 0 0.043" size="0.036 0.012 0.006"/>
          <geom type="cylinder" pos="0 0 0.043" size="0.012 0.0063"/>
          <geom pos="-0.09 0 0.0185" size="0.04 0.0118 0.0245"/>
          <geom class="servo" pos="-0.1125 -0.01575 0.0185" size="0.0125 0.02275 0.0195"/>
          <body name="lower_arm" pos="-0.11257 -0.028 0" quat="1 0 0 1">
            <joint name="elbow_flex" range="-1.69 1.69"/>
            <inertial pos="-0.0980701 0.00324376 0.0182831" mass="0.104"
                      fullinertia="2.87438e-5 1.59844e-4 1.4529e-4 7.412e-6 1.264e-6 -4.9e-8"/>
            <geom pos="-0.028 0 -0.0065" size="0.028 0.012 0.0055"/>
            <geom type="cylinder" pos="0 0 -0.0065" size="0.012 0.0058"/>
            <geom pos="-0.028 0 0.0435" size="0.028 0.012 0.0055"/>
            <geom type="cylinder" pos="0 0 0.0435" size="0.012 0.0058"/>
            <geom pos="-0.064 0 0.0185" size="0.028 0.0118 0.0245"/>
            <geom pos="-0.105 0.0035 0.018" size="0.014 0.0175 0.027"/>
            <geom class="servo" pos="-0.12275 0.0052 0.0185" size="0.02275 0.0124 0.0195"/>
            <body name="wrist" pos="-0.1349 0.0052 0" quat="1 0 0 -1">
              <joint name="wrist_flex" range="-1.65806 1.65806"/>
              <inertial pos="-1.033e-4 -0.0386143 0.0281156" mass="0.079"
                        fullinertia="3.68263e-5 2.5391e-5 2.1e-5 1.79e-8 -5.28e-8 3.641e-6"/>
              <geom pos="0 -0.012 -0.005" size="0.012 0.012 0.004"/>
              <geom type="cylinder" pos="0 0 -0.005" size="0.012 0.0043"/>
              <geom pos="0 -0.012 0.042" size="0.012 0.012 0.004"/>
              <geom type="cylinder" pos="0 0 0.042" size="0.012 0.0043"/>
              <geom pos="0 -0.032 0.0219" size="0.015 0.01 0.0311"/>
              <geom pos="0 -0.05 0.0375" size="0.015 0.008 0.0155"/>
              <geom class="servo" pos="0 -0.0425 0.0295" size="0.0124 0.0195 0.0225"/>
              <body name="gripper" pos="0 -0.0611 0.0181" quat="0.0172091 -0.0172091 0.706897 0.706897">
                <joint name="wrist_roll" range="-2.74385 2.84121"/>
                <inertial pos="2.136e-4 2.451e-4 -0.025187" mass="0.087"
                          fullinertia="2.75087e-5 4.33657e-5 3.45059e-5 -3.352e-7 -5.735e-6 -5.18e-8"/>
                <geom type="cylinder" pos="0 0 -0.002" size="0.012 0.0033"/>
                <geom pos="0.0045 0 -0.008" size="0.0245 0.024 0.003"/>
                <geom pos="-0.0155 0 -0.022" size="0.0195 0.023 0.016"/>
                <geom class="servo" pos="0.00775 0 -0.0235" size="0.02275 0.0195 0.0125"/>
                <geom class="finger" pos="-0.0245 0 -0.05" size="0.009 0.012 0.015" euler="0 -0.14 0"/>
                <geom class="finger" pos="-0.0185 0 -0.075" size="0.0055 0.008 0.014" euler="0 -0.26 0"/>
                <geom class="finger" pos="-0.0112 0 -0.0952" size="0.0033 0.006 0.0092"/>
                <site name="gripperframe" pos="-0.0079 -0.000218 -0.0981274" quat="1 0 1 0" group="3"/>
                <camera name="wrist" pos="0.007 0.052 -0.036" xyaxes="-1 0 0 0 -0.9 0.436" fovy="92"/>
                <body name="moving_jaw" pos="0.0202 0.0188 -0.0234" quat="1 1 0 0">
                  <joint name="gripper" range="-0.174533 1.74533"/>
                  <inertial pos="-0.00157495 -0.0300244 0.0192755" mass="0.012"
                            fullinertia="6.61427e-6 1.89032e-6 5.28738e-6 -3.198e-7 -5.9e-9 -1.099e-7"/>
                  <geom pos="0 -0.008 -0.003" size="0.01 0.008 0.002"/>
                  <geom type="cylinder" pos="0 0 -0.003" size="0.01 0.0023"/>
                  <geom pos="0 -0.008 0.041" size="0.01 0.008 0.002"/>
                  <geom type="cylinder" pos="0 0 0.041" size="0.01 0.0023"/>
                  <geom pos="0 -0.0195 0.019" size="0.009 0.0035 0.024"/>
                  <geom class="finger" pos="0 -0.04 0.019" size="0.0065 0.019 0.0095" euler="0 0 -0.05"/>
                  <geom class="finger" pos="-0.004 -0.064 0.019" size="0.0045 0.01 0.0075" euler="0 0 -0.35"/>
                  <geom class="finger" pos="-0.0094 -0.075 0.019" size="0.0029 0.007 0.006"/>
                  <site name="jaw_tip" pos="-0.0123 -0.0755 0.019" group="3"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position class="so101" name="shoulder_pan" joint="shoulder_pan"/>
    <position class="so101" name="shoulder_lift" joint="shoulder_lift"/>
    <position class="so101" name="elbow_flex" joint="elbow_flex"/>
    <position class="so101" name="wrist_flex" joint="wrist_flex"/>
    <position class="so101" name="wrist_roll" joint="wrist_roll"/>
    <!-- The grip is limited to 1 N m: about 13 N at the fingertips. -->
    <position class="so101" name="gripper" joint="gripper" kp="30" kv="0.6" forcerange="-1 1"/>
  </actuator>
</mujoco>
